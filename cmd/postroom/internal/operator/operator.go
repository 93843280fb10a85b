// Package operator has the commands that do one thing and exit, each in a file of its name.
// They read their flags and call package admin, and package render writes the result.
package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
)

type app struct{ *cli.App }

// Commands returns this package's top-level commands.
func Commands(shared *cli.App) []*cobra.Command {
	a := &app{shared}
	return []*cobra.Command{
		a.migrateCommand(),
		a.versionCommand(),

		a.statusCommand(),
		a.doctorCommand(),
		a.listCommand(),
		a.showCommand(),
		a.traceCommand(),
		a.verifyCommand(),
		a.auditCommand(),
		a.exportCommand(),

		a.redriveCommand(),
		a.discardCommand(),
		a.resolveCommand(),
		a.resendCommand(),
		a.clearCommand(),
		a.reopenCommand(),
		a.dismissCommand(),
		a.decideCommand(),
		a.pauseCommand(),
		a.resumeCommand(),
		a.replayCommand(),
		a.eraseCommand(),
		a.adoptCommand(),
		a.asideCommand(),
		a.failoversCommand(),
	}
}

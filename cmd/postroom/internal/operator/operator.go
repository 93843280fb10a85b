// Package operator has the commands that do one thing and exit, each in a file of its name.
// They read their flags and call package admin, and package render writes the result.
package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
)

type app struct {
	*cli.App
	list listFlags
}

// Commands returns this package's top-level commands.
func Commands(shared *cli.App) []*cobra.Command {
	a := &app{App: shared}
	return []*cobra.Command{
		a.migrateCommand(),
		a.versionCommand(),

		a.overList(a.statusCommand()),
		a.overList(a.doctorCommand()),
		a.overList(a.listCommand()),
		a.showCommand(),
		a.traceCommand(),
		a.verifyCommand(),
		a.overList(a.auditCommand()),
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
		a.overList(a.eraseCommand()),
		a.overList(a.adoptCommand()),
		a.asideCommand(),
		a.failoversCommand(),
	}
}

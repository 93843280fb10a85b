// Package daemon has the commands that serve until they are stopped: relay, console, alerts and dev.
package daemon

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
)

type app struct{ *cli.App }

// Commands returns this package's top-level commands.
func Commands(shared *cli.App) []*cobra.Command {
	a := &app{shared}
	return []*cobra.Command{
		a.relayCommand(),
		a.consoleCommand(),
		a.alertsCommand(),
		a.devCommand(),
	}
}

package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

func (a *app) resumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume", Short: "End the pause of a topic or a consumer"}
	cmd.AddCommand(
		a.switchCommand(state.Resume, "topic", "Let a topic's held messages go, in order", (*admin.Admin).Resume),
		a.switchCommand(state.Resume, "consumer", "Let a consumer go on where it stopped", (*admin.Admin).Resume))
	return cmd
}

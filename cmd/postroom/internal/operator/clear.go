package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) clearCommand() *cobra.Command {
	return a.casesCommand(&cobra.Command{
		Use:   "clear [CASE...]",
		Short: "Call the operations that a restore or a failover put in doubt",
		Long: `Call the operations that may have been called in history that the database has lost, and list no
more for that loss. First resolve those that the target has, or they happen twice.

With --all or --reason history_lost alone, it clears the loss for every operation. Any other filter
clears it for the names of the cases that it picks. Operations that have a lookup are still looked up.`,
		Example: `  postroom clear --reason history_lost --why "the provider's log has none of them"
  postroom clear --operation mail --why "a second mail does no harm"`,
	}, admin.Clear, act(admin.Clear))
}

package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) reopenCommand() *cobra.Command {
	return a.casesCommand(&cobra.Command{
		Use:   "reopen [CASE...]",
		Short: "Give fresh attempts to operations that failed without an effect",
		Long: `Give fresh attempts to operations that are known not to have taken effect: those that ran out of
attempts or time, or failed for good. A deadline that has passed is lifted.`,
		Example: `  postroom reopen --operation charge --reason limit --why "the provider is back"`,
	}, admin.Reopen, act(admin.Reopen))
}

package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) dismissCommand() *cobra.Command {
	return a.casesCommand(&cobra.Command{
		Use:     "dismiss [CASE...]",
		Short:   "Take finished operations, gaps or ignored messages off the list for people",
		Long:    `Take finished operations, gaps or ignored messages off the list for people. An operation keeps its state.`,
		Example: `  postroom dismiss operation:charge@order:1042 --why "refunded the second charge"`,
	}, admin.Dismiss, act(admin.Dismiss))
}

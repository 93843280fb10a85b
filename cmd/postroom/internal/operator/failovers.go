package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

func (a *app) failoversCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "failovers lossless|checked",
		Short: "Declare whether the database's failovers can lose commits",
		Long: `By default failovers are checked: operations from before one wait until every worker has found its
last write, and after a minute it counts as a loss. Declare them lossless only if every standby that
can be promoted is synchronous. Evidence of a loss counts either way.`,
		Example:   `  postroom failovers lossless --why "all standbys are synchronous"`,
		ValidArgs: []string{"lossless", "checked"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
	}
	var c changeFlags
	c.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.WithAdmin(nil, func(one *admin.Admin) error {
			out, err := one.DeclareFailovers(cmd.Context(), args[0] == "lossless", c.Intent)
			if err != nil {
				return err
			}
			return a.print(c.asJSON, out, func(p *render.Page) { p.ChangeOf(`"failovers are `+args[0]+`"`, out) })
		})
	}
	return cmd
}

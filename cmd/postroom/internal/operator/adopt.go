package operator

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/store/history/rules"
)

func (a *app) adoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt [--as moved|restored|copy]",
		Short: "Say what a restored, copied or moved database is, so that work goes on in it",
		Long: `A schema that turns up in another database waits: its relay, consumers and workers do nothing until
you say what it is. Without --as, this shows whether each database waits, and changes nothing.

  moved     It replaces the original, and has every commit. Lagging sequences are moved ahead.
  restored  It replaces the original, and may lack its last commits. Consumers read again what is
            missing, and operations from before are checked before they are called.
  copy      The original goes on. This one gets an id of its own, and the original's pending work
            is set aside.

Running processes go on by themselves. Repeating an adoption changes nothing.`,
		Example: `  postroom adopt
  postroom adopt --as restored --dry-run
  postroom adopt --as restored --hold --why "restored to 09:30 after incident 212"
  postroom adopt --as copy --why "staging, from last night's dump"`,
		Args: cobra.NoArgs,
	}
	var (
		how admin.Adoption
		c   changeFlags
	)
	textFlag(cmd.Flags(), &how.As, "as", "`what` the database is: moved, restored or copy")
	cmd.Flags().BoolVar(&how.Hold, "hold", false, "with --as restored, have pending and scheduled messages wait for a person")
	cmd.Flags().BoolVar(&how.Force, "force", false, "adopt it again, or as a copy although processes are at work in it")
	c.register(cmd)
	c.registerSeen(cmd)
	_ = cmd.RegisterFlagCompletionFunc("as", cobra.FixedCompletions([]string{"moved", "restored", "copy"}, cobra.ShellCompDirectiveNoFileComp)) // it exists
	requireWhy := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if how.As != "" {
			return requireWhy(cmd, args)
		}
		if how.Hold || how.Force || c.Why != "" || !c.Seen.IsZero() {
			return cli.Usagef("give --as moved, --as restored or --as copy; `postroom adopt` alone explains them")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if how.As == "" {
			return a.WithAdmins(nil, func(admins []*admin.Admin) error {
				return askAll(admins, func(one *admin.Admin) (admin.Status, error) { return one.Status(cmd.Context()) }).
					print(a, c.asJSON, func(p *render.Page, s admin.Status) { p.AdoptionChoices(s, a.Database.Only) })
			})
		}
		return a.WithAdmin(nil, func(one *admin.Admin) error {
			out, err := one.Adopt(cmd.Context(), how, c.Intent)
			if err != nil {
				return err
			}
			err = a.print(c.asJSON, out, func(p *render.Page) { p.Adoption(out, render.Flags(a.Database.Only, a.Database.Schema)) })
			if out.Changed == 0 && out.Skipped[0].Why != string(rules.AdoptedAlready) {
				err = errors.Join(err, errors.New("the database was not adopted: "+out.Skipped[0].Why))
			}
			return err
		})
	}
	return cmd
}

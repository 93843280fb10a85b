package operator

import (
	"context"
	"errors"
	"slices"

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

Running processes go on by themselves. Repeating an adoption changes nothing.

Over a list, a dry run takes the outboxes that wait and notes them in the file of --plan.
The real run needs that file, and adopts only those, each as it was then.`,
		Example: `  postroom adopt
  postroom adopt --as restored --dry-run
  postroom adopt --as restored --hold --why "restored to 09:30 after incident 212"
  postroom adopt --as copy --why "staging, from last night's dump"
  postroom adopt --database eu --as restored --dry-run --plan adoption.json`,
		Args: cobra.NoArgs,
	}
	var f adoptFlags
	how, c := &f.how, &f.changeFlags
	textFlag(cmd.Flags(), &f.plan, "plan", "for a list: the `file` in which a dry run notes what it saw, and to which the real run keeps")
	cmd.Flags().BoolVar(&f.all, "all", false, "for a list: also take the outboxes that do not wait")
	textFlag(cmd.Flags(), &how.As, "as", "`what` the database is: moved, restored or copy")
	cmd.Flags().BoolVar(&how.Hold, "hold", false, "with --as restored, have pending and scheduled messages wait for a person")
	cmd.Flags().BoolVar(&how.Force, "force", false, "adopt it again, or as a copy although processes are at work in it")
	c.register(cmd)
	c.registerSeen(cmd)
	_ = cmd.RegisterFlagCompletionFunc("as", cobra.FixedCompletions([]string{"moved", "restored", "copy"}, cobra.ShellCompDirectiveNoFileComp)) // it exists
	requireWhy := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if how.As != "" && !slices.Contains([]admin.As{admin.AsMoved, admin.AsRestored, admin.AsCopy}, how.As) {
			return cli.Usagef("adopt the database as moved, restored or copy, and not as %q", how.As)
		} else if how.Hold && how.As != "" && how.As != admin.AsRestored {
			return cli.Usagef("only a restored database can hold its messages")
		} else if how.As != "" {
			return requireWhy(cmd, args)
		}
		if how.Hold || how.Force || c.Why != "" || !c.Seen.IsZero() || f.plan != "" || f.all {
			return cli.Usagef("give --as moved, --as restored or --as copy; `postroom adopt` alone explains them")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		return a.WithFleet(ctx, nil, func(fleet *cli.Fleet) error {
			switch one, several := fleet.One(); {
			case how.As == "":
				choices := func(p *render.Page, s admin.Status) { p.AdoptionChoices(s, a.Database.Only) }
				return a.askStatus(ctx, fleet, "adopt").print(a, c.asJSON, view[admin.Status]{choices, (*render.Page).AdoptionsAwaited})
			case several == nil && f.plan == "":
				return cli.Explained(one, a.adoptOne(ctx, one, &f), "")
			case !c.Seen.IsZero():
				return cli.Usagef("--seen belongs to one database's dry run; pick that one with --database, or give --plan instead")
			case c.DryRun:
				return a.previewAdoptions(ctx, fleet, &f)
			case f.plan == "":
				return cli.Usagef("%w; or adopt several with --plan FILE, after a --dry-run with the same", several)
			}
			return a.adoptAsPlanned(ctx, fleet, &f)
		})
	}
	return cmd
}

func (a *app) adoptOne(ctx context.Context, one *admin.Admin, f *adoptFlags) error {
	out, err := one.Adopt(ctx, f.how, f.Intent)
	if err != nil {
		return err
	}
	err = a.print(f.asJSON, out, func(p *render.Page) { p.Adoption(out, render.Flags(a.Database.Only, a.Database.Schema)) })
	if out.Changed == 0 && out.Skipped[0].Why != string(rules.AdoptedAlready) {
		err = errors.Join(err, errors.New("the database was not adopted: "+out.Skipped[0].Why))
	}
	return err
}

package operator

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

func (a *app) asideCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "aside", Short: "List, release or discard the messages that an adoption set aside"}
	cmd.AddCommand(a.overList(a.asideListCommand()),
		a.asideChangeCommand("release", "Have messages that are set aside published at their own times", (*admin.Admin).ReleaseAside),
		a.asideChangeCommand("discard", "Delete messages that are set aside", (*admin.Admin).DiscardAside))
	return cmd
}

func asideFlags(cmd *cobra.Command) *admin.AsideFilter {
	f := new(admin.AsideFilter)
	textFlag(cmd.Flags(), &f.Topic, "topic", "only this `topic`'s messages")
	textFlag(cmd.Flags(), &f.ID, "id", "only the message with this `id`")
	return f
}

func (a *app) asideListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the messages that are set aside", Example: "  postroom aside list --topic orders", Args: cobra.NoArgs}
	var page admin.Page
	f, asJSON := asideFlags(cmd), cmd.Flags().Bool("json", false, "print JSON")
	pageFlags(cmd.Flags(), &page)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.WithFleet(cmd.Context(), nil, func(fleet *cli.Fleet) error {
			if err := checkPage(page, fleet); err != nil {
				return err
			}
			return askAll(cmd.Context(), a, fleet, "aside", func(ctx context.Context, one *admin.Admin) (admin.AsideList, error) { return one.Aside(ctx, *f, page) }).
				print(a, *asJSON, sparse((*render.Page).Aside, func(list admin.AsideList) bool { return len(list.Messages) > 0 }, "No such message is set aside"))
		})
	}
	return cmd
}

func (a *app) asideChangeCommand(name, short string, do func(*admin.Admin, context.Context, admin.AsideFilter, admin.Intent) (admin.Outcome, error)) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Example: "  postroom aside " + name + ` --topic orders --why "checked against the orders table"`, Args: cobra.NoArgs}
	var c changeFlags
	f := asideFlags(cmd)
	cmd.Flags().BoolVar(&f.All, "all", false, "take all messages, with no filter")
	c.register(cmd)
	c.registerSeen(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.WithAdmin(nil, func(one *admin.Admin) error {
			out, err := do(one, cmd.Context(), *f, c.Intent)
			if err != nil {
				return err
			}
			return a.print(c.asJSON, out, func(p *render.Page) { p.AsideOutcome(out) })
		})
	}
	return cmd
}

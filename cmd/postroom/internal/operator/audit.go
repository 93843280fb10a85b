package operator

import (
	"context"
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

type auditList struct {
	Database string `json:"database"`
	admin.AuditList
}

func (a *app) auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who changed what and why, the newest first",
		Long: `List who changed what and why, the newest first. A change of many cases has an entry for each,
and shows as its first; --part-of lists them all.`,
		Example: `  postroom audit --from 1d
  postroom audit --id order.placed:ORD-1042
  postroom audit --part-of 118 --json`,
		Args: cobra.NoArgs,
	}
	var (
		f    admin.AuditFilter
		part admin.Page
	)
	flags := cmd.Flags()
	asJSON := flags.Bool("json", false, "print JSON")
	textFlag(flags, &f.Subject, "id", "only this message `id`, or this key of an operation")
	textFlag(flags, &f.Ref, "case", "only the case with this `ref`")
	textFlag(flags, &f.Name, "name", "only the topic, consumer or operation of this `name`")
	textFlag(flags, &f.Who, "who", "only this `person`")
	textFlag(flags, &f.Action, "action", "only this `action`, such as redrive or erase")
	flags.Int64Var(&f.PartOf, "part-of", 0, "all entries of the change whose first has this `id`")
	timeFlag(flags, &f.From, "from", "only entries at or after this `time`, or how long ago")
	timeFlag(flags, &f.To, "to", "only entries before this `time`")
	pageFlags(flags, &part)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := a.unqualify(&f.Ref); err != nil {
			return err
		}
		return a.WithFleet(cmd.Context(), nil, func(fleet *cli.Fleet) error {
			if err := checkPage(part, fleet); err != nil {
				return err
			}
			return askAll(cmd.Context(), a, fleet, "audit", func(ctx context.Context, one *admin.Admin) (auditList, error) {
				list, err := one.Audit(ctx, f, part)
				return auditList{one.Name(), list}, err
			}).print(a, *asJSON, sparse(func(p *render.Page, list auditList) { p.Audit(list.AuditList) },
				func(list auditList) bool { return len(list.Entries) > 0 }, "No entry matches"))
		})
	}
	return cmd
}

package operator

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

type caseList struct {
	Database string `json:"database"`
	admin.CaseList
}

type groupList struct {
	Database string `json:"database"`
	admin.GroupList
}

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List what needs a person, case by case or grouped by cause",
		Long: `List what needs a person: dead letters, messages that Kafka refused, operations, conflicts,
floods of old messages, gaps and ignored messages. Messages that cannot run, as in a broken deployment,
are listed too. With --state, list other cases, such as those that are retrying.`,
		Example: `  postroom list --groups
  postroom list --group parked-3f9a1c07b2de
  postroom list --consumer billing --state open
  postroom list --kind operation --state unknown --json`,
		Args: cobra.NoArgs,
	}
	var (
		f    filterFlags
		part admin.Page
	)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	grouped := cmd.Flags().Bool("groups", false, "one entry for each cause, the largest first")
	pageFlags(cmd.Flags(), &part)
	f.register(a, cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := a.unqualify(&f.Group); err != nil {
			return err
		}
		return a.WithFleet(cmd.Context(), nil, func(fleet *cli.Fleet) error {
			if err := checkPage(part, fleet); err != nil {
				return err
			}
			if *grouped {
				return askAll(cmd.Context(), a, fleet, "list", func(ctx context.Context, one *admin.Admin) (groupList, error) {
					list, err := one.Groups(ctx, f.filter(), part)
					return groupList{one.Name(), list}, err
				}).print(a, *asJSON, sparse(func(p *render.Page, list groupList) { p.Groups(list.GroupList) },
					func(list groupList) bool { return list.TotalCases > 0 }, "No case matches and needs a person"))
			}
			return askAll(cmd.Context(), a, fleet, "list", func(ctx context.Context, one *admin.Admin) (caseList, error) {
				list, err := one.Cases(ctx, f.filter(), part)
				return caseList{one.Name(), list}, err
			}).print(a, *asJSON, sparse(func(p *render.Page, list caseList) {
				if p.Cases(list.Cases, time.Now()); len(list.Cases) == 0 {
					p.Line("No case matches%s.", render.When(f.State == "", " and needs a person"))
				}
				p.More(list.Next)
			}, func(list caseList) bool { return len(list.Cases) > 0 }, "No case matches"+render.When(f.State == "", " and needs a person")))
		})
	}
	return cmd
}

package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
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
floods of old messages and gaps. With --state, list other cases, such as those that are retrying.`,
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
		return a.withAdmins(nil, func(admins []*admin.Admin) error {
			if err := checkPage(part, admins); err != nil {
				return err
			}
			if *grouped {
				return askAll(admins, func(one *admin.Admin) (groupList, error) {
					list, err := one.Groups(cmd.Context(), f.filter(), part)
					return groupList{one.Name(), list}, err
				}).print(a, *asJSON, (*page).groups)
			}
			return askAll(admins, func(one *admin.Admin) (caseList, error) {
				list, err := one.Cases(cmd.Context(), f.filter(), part)
				return caseList{one.Name(), list}, err
			}).print(a, *asJSON, func(p *page, list caseList) {
				if p.cases(list.Cases, time.Now()); len(list.Cases) == 0 {
					p.line("No case matches%s.", when(f.State == "", " and needs a person"))
				}
				p.more(list.Next)
			})
		})
	}
	return cmd
}

func (p *page) cases(cases []admin.Case, now time.Time) {
	rows := make([][]string, len(cases))
	for i, c := range cases {
		// An operation's ref has its key already.
		rows[i] = []string{p.ref(c.Ref), c.Name, c.State, when(c.Reason != c.State, c.Reason), span(now.Sub(c.Since).Round(time.Second)),
			when(c.Kind != admin.KindOperation, clip(c.ID, 40)), clip(string(c.Key), 24), clip(cmp.Or(c.Error, c.Cause), 60)}
	}
	p.table("CASE,NAME,STATE,REASON,AGE,ID,KEY,ERROR", rows)
}

func (p *page) groups(list groupList) {
	if list.TotalCases == 0 {
		p.line("No case matches and needs a person.")
		return
	}
	p.line("For a person: %s in %s.", count(list.TotalCases, "case"), count(list.TotalGroups, "group"))
	for _, g := range list.Groups {
		p.gap()
		p.line("%s  %s  %s  %s  the oldest for %s", p.ref(g.ID), count(g.Count, "case"), g.Name, g.Reason, span(time.Since(g.Oldest).Round(time.Second)))
		if g.Cause != "" {
			p.line("  Cause:   %s", clip(g.Cause, 200))
		}
		p.line("  Advice:  %s", g.Advice)
		if len(g.Actions) > 0 {
			p.line("  Actions: %s", actionNames(g.Actions))
		}
	}
	p.more(list.Next)
}

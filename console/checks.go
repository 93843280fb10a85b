package console

import (
	"cmp"
	"context"
	"slices"

	"github.com/postroom/postroom/admin"
)

type checksView struct {
	Databases []tab
	Reports   []answer[admin.Report]
	// Of many outboxes, Summary takes the place of Reports.
	Summary []checkSummary
}

// A checkSummary is the outboxes that have one result of a check, with the first one's finding.
type checkSummary struct {
	admin.Finding
	Count string
	// Named are the first of them, and More counts the rest.
	Named []string
	More  int64
}

func checksPage(r *request) error {
	s := r.scope()
	reports, err := gatherShared(r, s, "checks", func(ctx context.Context, s *admin.Admin) (admin.Report, error) {
		return s.Doctor(ctx, admin.Checkup{})
	})
	if err != nil {
		return err
	}
	for i, a := range reports {
		reports[i].Value.Findings = slices.Clone(a.Value.Findings)
		for k, f := range a.Value.Findings {
			reports[i].Value.Findings[k].Fix = r.step(a.Database, f.Fix)
		}
	}
	v := checksView{Databases: r.databaseTabs("checks", true), Reports: reports}
	if s.many() {
		v.Reports, v.Summary = nil, summarizeChecks(reports)
	}
	return r.show("checks", page{Title: "Checks of the setup", Section: "overview", Live: r.following, Data: v})
}

// summarizeChecks puts faults first.
func summarizeChecks(reports []answer[admin.Report]) (list []checkSummary) {
	for _, a := range reports {
		for _, f := range a.Value.Findings {
			i := slices.IndexFunc(list, func(s checkSummary) bool { return s.Check == f.Check && s.Level == f.Level })
			if i < 0 {
				i, list = len(list), append(list, checkSummary{Finding: f})
			}
			if named := list[i].Named; len(named) == 0 || named[len(named)-1] != a.Database {
				list[i].Named = append(named, a.Database)
			}
		}
	}
	for i, s := range list {
		n := min(len(s.Named), fewOutboxes)
		list[i].Count, list[i].Named, list[i].More = outboxes(len(s.Named)), s.Named[:n], int64(len(s.Named)-n)
	}
	gravity := map[admin.Level]int{admin.Fault: 3, admin.Warning: 2, admin.Skipped: 1}
	slices.SortStableFunc(list, func(a, b checkSummary) int { return cmp.Compare(gravity[b.Level], gravity[a.Level]) })
	return list
}

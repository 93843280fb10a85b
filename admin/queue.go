package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
)

// A CaseList is a page of cases.
type CaseList struct {
	Cases []Case `json:"cases"`
	// Next is the [Page.After] for the page that follows, or empty on the last.
	Next string `json:"next"`
}

// Cases lists the cases that f picks, kind by kind. Messages come in the order in which they were put
// aside, and operations by name and key, so paging is steady while cases come and go.
func (a *Admin) Cases(ctx context.Context, f Filter, p Page) (CaseList, error) {
	list := CaseList{Cases: []Case{}}
	var after ref
	if p.After != "" {
		var err error
		if after, err = parseRef(p.After); err != nil {
			return list, err
		}
	}
	limit := p.limit()
	err := a.read(ctx, "list cases", func(s *session) error {
		selections, err := f.selections(s)
		if err != nil {
			return err
		}
		for _, q := range selections {
			switch {
			case q.kind == after.kind:
				q = q.after(after)
			case rank(q.kind) < rank(after.kind):
				continue
			}
			if len(list.Cases) > limit && q.kind != list.Cases[limit].Kind {
				break
			}
			cases, err := q.cases(s, limit+1)
			if err != nil {
				return err
			}
			list.Cases = append(list.Cases, cases...)
			if q.table == formerlyHeldTable {
				sortHeld(list.Cases)
			}
		}
		return nil
	})
	if len(list.Cases) > limit {
		list.Cases, list.Next = list.Cases[:limit], list.Cases[limit-1].Ref
	}
	return list, err
}

func rank(kind Kind) int { return slices.Index(tables, tableOf(kind)) }

// sortHeld merges the held messages at the end of cases, which come from two tables.
func sortHeld(cases []Case) {
	if first := slices.IndexFunc(cases, func(c Case) bool { return c.Kind == KindHeld }); first >= 0 {
		slices.SortFunc(cases[first:], func(a, b Case) int { return cmp.Compare(mustRef(a.Ref).number(0), mustRef(b.Ref).number(0)) })
	}
}

// A GroupList is a page of groups.
type GroupList struct {
	Groups []Group `json:"groups"`
	// TotalGroups and TotalCases count over all pages.
	TotalGroups int64 `json:"total_groups"`
	TotalCases  int64 `json:"total_cases"`
	// Next is the [Page.After] for the page that follows, or empty on the last.
	Next string `json:"next"`
}

// maxGroups bounds how far paging goes. A filter reaches the rest.
const maxGroups = 10_000

type groupRow struct {
	Group
	FirstState  string `json:"first_state"`
	LastState   string `json:"last_state"`
	TotalGroups int64  `json:"total_groups"`
	TotalCases  int64  `json:"total_cases"`
}

// Groups lists the causes for which the cases that f picks need a person, the largest first.
// Paging ends after 10,000 groups.
func (a *Admin) Groups(ctx context.Context, f Filter, p Page) (GroupList, error) {
	list := GroupList{Groups: []Group{}}
	skip, err := strconv.Atoi(cmp.Or(p.After, "0"))
	if err != nil || skip < 0 || skip >= maxGroups {
		return list, invalidf("%q is not a place in the list of groups", p.After)
	}
	end := min(skip+p.limit(), maxGroups)
	err = a.read(ctx, "list groups", func(s *session) error {
		selections, err := f.selections(s)
		if err != nil {
			return err
		}
		for _, q := range selections {
			if err := list.add(s, q, end); err != nil {
				return err
			}
		}
		return nil
	})
	// Each kind's groups are in the database's order already, which a stable sort keeps.
	slices.SortStableFunc(list.Groups, func(a, b Group) int { return cmp.Compare(b.Count, a.Count) })
	list.Groups = list.Groups[min(skip, len(list.Groups)):min(end, len(list.Groups))]
	if int64(end) < min(list.TotalGroups, maxGroups) {
		list.Next = strconv.Itoa(end)
	}
	return list, err
}

func (list *GroupList) add(s *session, q *selection, limit int) error {
	q.conditions, q.needy = append(q.conditions, q.needsPerson), true
	name, reason, cause := q.groupColumns()
	// Only an operation's state varies within a cause.
	states := fmt.Sprintf("'%[1]s' AS first_state, '%[1]s' AS last_state", q.states[0])
	if q.kind == KindOperation {
		states = `min(c.state COLLATE "C") AS first_state, max(c.state COLLATE "C") AS last_state`
	}
	rows, err := all[groupRow](s, fmt.Sprintf(`
SELECT %s AS name, %s AS reason, %s AS cause, count(*) AS count, min(%[4]s) AS oldest, max(%[4]s) AS newest, %s,
    count(*) OVER () AS total_groups, (sum(count(*)) OVER ())::bigint AS total_cases
%s GROUP BY 1, 2, 3 ORDER BY 4 DESC, 5, 1, 2, 3 LIMIT %d`, name, reason, cause, q.sinceSQL(), states, q.sql(), limit), q.args...)
	for i, r := range rows {
		if i == 0 {
			list.TotalGroups += r.TotalGroups
			list.TotalCases += r.TotalCases
		}
		g := r.Group
		g.ID, g.Kind, g.Advice = groupID(q.kind, g.Name, g.Reason, g.Cause), q.kind, advice(q.kind, g.Reason)
		either := slices.Concat(q.allowed(facts{State: r.FirstState, Reason: g.Reason}), q.allowed(facts{State: r.LastState, Reason: g.Reason}))
		g.Actions = slices.DeleteFunc(slices.Clone(q.actions), func(a Action) bool { return a == Correct || !slices.Contains(either, a) })
		list.Groups = append(list.Groups, g)
	}
	return err
}

// plural returns "1 key" or "2 keys".
func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

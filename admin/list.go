package admin

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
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
	var after cases.Ref
	if p.After != "" {
		var err error
		if after, err = parseRef(p.After); err != nil {
			return list, err
		}
	}
	var rows []cases.Row
	limit := p.limit()
	err := a.read(ctx, "list cases", func(tx *session.Tx) error {
		selections, err := f.listed(tx)
		if err != nil {
			return err
		}
		for _, q := range selections {
			switch {
			case q.Kind == after.Kind:
				q.Selection = q.After(after)
			case position(q.Kind) < position(after.Kind):
				continue
			}
			if len(rows) > limit && q.Kind != rows[limit].Ref.Kind {
				break
			}
			more, err := q.First(tx, limit+1)
			if err != nil {
				return err
			}
			if rows = append(rows, more...); q.kind == formerlyHeld || q.kind == parked {
				sortLast(rows, q.Kind)
			}
		}
		return nil
	})
	if len(rows) > limit {
		rows, list.Next = rows[:limit], rows[limit-1].Ref.String()
	}
	list.Cases = convert(rows, caseOf)
	return list, err
}

// listed adds the messages that cannot run to those that need a person. They go on by themselves once a deployment
// is fixed, so a change takes them only by their refs or state.
func (f Filter) listed(tx *session.Tx) ([]selection, error) {
	found, err := f.selections(tx)
	if err != nil || f.State != "" || f.Group != "" || len(f.Refs) > 0 || !f.allowsKind(state.KindParked) {
		return found, err
	}
	f.Kind, f.State = KindParked, string(state.Retrying)
	stalled, err := f.selections(tx)
	for i, q := range stalled {
		stalled[i].Selection = q.Where(cases.Filter{Stalled: true})
	}
	return append(stalled, found...), err
}

// sortLast merges the cases of a kind at the end of rows, which come from two selections.
func sortLast(rows []cases.Row, kind state.Kind) {
	if first := slices.IndexFunc(rows, func(r cases.Row) bool { return r.Ref.Kind == kind }); first >= 0 {
		slices.SortFunc(rows[first:], func(a, b cases.Row) int { return cmp.Compare(a.Ref.Number(), b.Ref.Number()) })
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

// Groups lists the causes for which the cases that f picks need a person, the largest first.
// Paging ends after 10,000 groups.
func (a *Admin) Groups(ctx context.Context, f Filter, p Page) (GroupList, error) {
	list := GroupList{Groups: []Group{}}
	skip, err := strconv.Atoi(cmp.Or(p.After, "0"))
	if err != nil || skip < 0 || skip >= maxGroups {
		return list, invalidf("%q is not a place in the list of groups", p.After)
	}
	end := min(skip+p.limit(), maxGroups)
	err = a.read(ctx, "list groups", func(tx *session.Tx) error {
		selections, err := f.selections(tx)
		if err != nil {
			return err
		}
		for _, q := range selections {
			groups, err := q.Groups(tx, end)
			if err != nil {
				return err
			}
			for _, g := range groups {
				list.Groups = append(list.Groups, groupOf(q.Kind, g))
			}
			if len(groups) > 0 {
				list.TotalGroups += groups[0].TotalGroups
				list.TotalCases += groups[0].TotalCases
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

func groupOf(kind state.Kind, g cases.Group) Group {
	reason := state.Reason(g.Reason)
	words := kind.Explain(reason, g.Cause)
	// Only an operation's state varies within a cause.
	allowed := slices.Concat(
		allowedActions(kind, cases.Facts{State: g.FirstState, Reason: reason}),
		allowedActions(kind, cases.Facts{State: g.LastState, Reason: reason}))
	actions := convert(kind.Info().Actions, func(a state.Action) Action { return Action(a) })
	return Group{
		ID: groupID(kind, g.GroupKey), Kind: Kind(kind), Name: g.Name, Reason: g.Reason, Cause: g.Cause,
		Headline: words.Headline, Advice: words.Advice, Count: g.Count, Oldest: g.Oldest, Newest: g.Newest,
		Actions: slices.DeleteFunc(actions, func(a Action) bool { return a == Correct || !slices.Contains(allowed, a) }),
	}
}

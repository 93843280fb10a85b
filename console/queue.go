package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/postroom/postroom/admin"
)

type queueView struct {
	Databases     []tab
	Kind, Name    string
	Filtered      bool
	Cases, Causes int64
	Groups        []groupView
	More          []tab // a link to the next page of each database that has one
	Pager         pager
}

type groupView struct {
	admin.Group
	Database, Link string
	Buttons        []button
}

const causesOnPage = 50

func queuePage(r *request) error {
	databases, in := r.scope(), reader{r: r}
	filter, part, nth := in.filter(), in.pageOf(databases), in.number("page")
	if in.noteUnread(); in.err != nil {
		return in.err
	}
	// Those from whom content is hidden share no answers with the rest.
	key := fmt.Sprintf("queue %t %d %q", r.hidden(), part.Limit, r.filterPairs())
	answers, err := gatherShared(r, databases, key, func(ctx context.Context, s *admin.Admin) (admin.GroupList, error) {
		return r.groups(ctx, s, filter, part)
	})
	if err != nil {
		return err
	}
	r.noteDone()
	v := queueView{
		Databases: r.databaseTabs("queue", true), Kind: string(filter.Kind), Name: filter.Name,
		Filtered: len(r.filterPairs()) > 0 || part.After != "",
	}
	for _, a := range answers {
		v.Cases += a.Value.TotalCases
		v.Causes += a.Value.TotalGroups
		for _, g := range a.Value.Groups {
			// The filter goes along, so that a button acts on the cases that its row counts.
			pairs := append([]string{"database", a.Database, "group", g.ID}, r.filterPairs("group")...)
			v.Groups = append(v.Groups, groupView{g, a.Database, link("list", append(pairs, "open", "one")...), r.buttons(g.Actions, pairs...)})
		}
		if a.Value.Next != "" {
			v.More = append(v.More, tab{Label: a.Database, Link: r.with("queue", "database", a.Database, "after", a.Value.Next, "page", "")})
		}
	}
	slices.SortStableFunc(v.Groups, func(a, b groupView) int { return cmp.Compare(b.Count, a.Count) })
	if databases.many() {
		v.Groups, v.Pager = pageIn(r, v.Groups, nth, causesOnPage, "")
		v.More = slices.DeleteFunc(v.More, func(more tab) bool {
			return !slices.ContainsFunc(v.Groups, func(g groupView) bool { return g.Database == more.Label })
		})
	}
	return r.show("queue", page{Title: "Needs a person", Section: "queue", Live: true, Data: v})
}

package console

import (
	"cmp"
	"context"
	"slices"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

type queueView struct {
	Databases     []tab
	Kind, Name    string
	Filtered      bool
	Partial       bool
	Cases, Causes int64
	Groups        []groupView
	More          []tab // a link to the next page of each database that has one
}

type groupView struct {
	admin.Group
	Database, Link string
	Buttons        []button
}

func queuePage(r *request) error {
	databases, in := r.scope(), reader{r: r}
	filter, part := in.filter(), in.page()
	if in.err != nil {
		return in.err
	}
	answers, err := gather(r, databases, func(ctx context.Context, s *admin.Admin) (admin.GroupList, error) {
		return r.groups(ctx, s, filter, part)
	})
	if err != nil {
		return err
	}
	r.noteDone()
	v := queueView{
		Databases: r.databaseTabs("queue", true), Kind: string(filter.Kind), Name: filter.Name,
		Filtered: len(r.filterPairs()) > 0 || part.After != "", Partial: len(answers) < len(databases),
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
			v.More = append(v.More, tab{Label: a.Database, Link: r.with("queue", "database", a.Database, "after", a.Value.Next)})
		}
	}
	slices.SortStableFunc(v.Groups, func(a, b groupView) int { return cmp.Compare(b.Count, a.Count) })
	return r.show("queue", page{Title: "Needs a person", Section: "queue", Live: true, Data: v})
}

type listView struct {
	Databases     []tab
	Table         caseTable
	Filter        admin.Filter
	Group         *groupView // if the list is of one
	Kinds, States []tab      // the filter's choices, each with its value as Link
	// Kept is the part of the filter that has no control. Others is that, less what the heading says.
	Kept, Others []field
	// Selected act on the ticked cases, and Matching on all that the filter picks.
	Selected, Matching []button
	First, Next        string
}

// A field is a form's hidden input.
type field struct{ Name, Value string }

func fields(pairs ...string) (fields []field) {
	for i := 0; i+1 < len(pairs); i += 2 {
		fields = append(fields, field{pairs[i], pairs[i+1]})
	}
	return fields
}

func listPage(r *request) error {
	if r.Form.Get("database") == "" {
		r.Form.Set("database", r.h.databases[0].Name())
	}
	s, err := r.database()
	in := reader{r: r}
	filter, part := in.filter(), in.page()
	if err = cmp.Or(err, in.err); err != nil {
		return err
	}
	list, err := r.cases(r.Context(), s, filter, part)
	if err != nil {
		return err
	}
	if r.Form.Has("open") && len(list.Cases) == 1 { // a list of one is only a step in the way
		return r.redirect(link("item", "database", s.Name(), "ref", list.Cases[0].Ref))
	}
	r.Form.Del("open")
	kinds := []string{"", "Every kind"}
	for _, kind := range state.Kinds {
		kinds = append(kinds, string(kind.Code), kind.Label)
	}
	v := listView{
		Table: caseTable{Database: s.Name(), Cases: list.Cases}, Filter: filter,
		Kinds:  choices(string(filter.Kind), kinds...),
		States: choices(filter.State, "", "Needs a person", "open", "Unfinished", "any", "Any state"),
	}
	controls := []string{"type", "error"}
	if filter.Group == "" {
		controls = append(controls, "kind", "state", "name")
	}
	v.Kept, v.Others = fields(r.filterPairs(controls...)...), fields(r.filterPairs(append(controls, "group")...)...)
	title := "Cases"
	if filter.Group == "" {
		v.Databases = r.databaseTabs("list", false)
	} else if len(list.Cases) > 0 {
		groups, err := r.groups(r.Context(), s, filter, admin.Page{Limit: 1})
		if err != nil {
			return err
		}
		for _, g := range groups.Groups {
			v.Group, title = &groupView{Group: g, Database: s.Name()}, headline(g.Kind, g.Reason)
		}
	}
	actions := bulkActions(list.Cases)
	v.Selected = r.buttons(actions)
	v.Table.Pick = len(v.Selected) > 0
	if len(r.filterPairs("kind", "state", "all")) > 0 { // an empty filter never means all
		v.Matching = r.buttons(actions, append([]string{"database", s.Name()}, r.filterPairs()...)...)
	}
	if part.After != "" {
		v.First = r.with("list", "after", "")
	}
	if list.Next != "" {
		v.Next = r.with("list", "after", list.Next)
	}
	return r.show("list", page{Title: title, Section: "queue", Data: v})
}

// choices makes a select's options from values and labels. A chosen value that is not among them is added.
func choices(chosen string, pairs ...string) (options []tab) {
	for _, f := range fields(pairs...) {
		options = append(options, tab{f.Value, f.Name, f.Name == chosen})
	}
	if !slices.ContainsFunc(options, func(o tab) bool { return o.Current }) {
		options = append(options, tab{sentence(chosen), chosen, true})
	}
	return options
}

func bulkActions(cases []admin.Case) (actions []admin.Action) {
	for _, c := range cases {
		for _, a := range c.Actions {
			if a != admin.Correct && !slices.Contains(actions, a) {
				actions = append(actions, a)
			}
		}
	}
	return actions
}

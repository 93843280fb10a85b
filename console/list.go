package console

import (
	"context"
	"slices"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

type listView struct {
	Databases     []tab
	Sections      []listSection // one for each database that has cases
	Filter        admin.Filter
	Group         *admin.Group // if the list is of one, with its count over all databases
	Kinds, States []tab        // the filter's choices, each with its value as Link
	// Kept is the part of the filter that has no control. Others is that, less what the heading says.
	Kept, Others []field
	First        string
	Pager        pager // of the sections
}

type listSection struct {
	Table caseTable
	Count int64 // of its group, if the list is of one
	// Selected act on the ticked cases, and Matching on all that the filter picks.
	Selected, Matching []button
	Next               string
}

// A field is a form's hidden input.
type field struct{ Name, Value string }

func fields(pairs ...string) (fields []field) {
	for i := 0; i+1 < len(pairs); i += 2 {
		fields = append(fields, field{pairs[i], pairs[i+1]})
	}
	return fields
}

type listing struct {
	admin.CaseList
	groups []admin.Group
}

func listPage(r *request) error {
	databases, in := r.scope(), reader{r: r}
	filter, part, opens, nth := in.filter(), in.pageOf(databases), in.get("open") != "", in.number("page")
	if in.noteUnread(); in.err != nil {
		return in.err
	}
	answers, err := gather(r, databases, func(ctx context.Context, s *admin.Admin) (l listing, err error) {
		if l.CaseList, err = r.cases(ctx, s, filter, part); err != nil || filter.Group == "" || len(l.Cases) == 0 {
			return l, err
		}
		groups, err := r.groups(ctx, s, filter, admin.Page{Limit: 1})
		l.groups = groups.Groups
		return l, err
	})
	if err != nil {
		return err
	}
	answers = slices.DeleteFunc(answers, func(a answer[listing]) bool { return len(a.Value.Cases) == 0 })
	if opens && !r.lack.any() && len(answers) == 1 && len(answers[0].Value.Cases) == 1 { // a list of one is only a step in the way
		return r.redirect(link("item", "database", answers[0].Database, "ref", answers[0].Value.Cases[0].Ref))
	}
	r.Form.Del("open")
	kinds := []string{"", "Every kind"}
	for _, kind := range state.Kinds {
		kinds = append(kinds, string(kind.Code), kind.Label)
	}
	v := listView{
		Databases: r.databaseTabs("list", true), Filter: filter, Kinds: choices(string(filter.Kind), kinds...),
		States: choices(filter.State, "", "Needs a person", "open", "Unfinished", "any", "Any state"),
	}
	controls := []string{"type", "error"}
	if filter.Group == "" {
		controls = append(controls, "kind", "state", "name")
	}
	v.Kept, v.Others = fields(r.filterPairs(controls...)...), fields(r.filterPairs(append(controls, "group")...)...)
	if part.After != "" {
		v.First = r.with("list", "after", "")
	}
	title := "Cases"
	for _, a := range answers {
		section := r.listSection(a.Database, a.Value.CaseList)
		for _, g := range a.Value.groups {
			if section.Count = g.Count; v.Group != nil {
				g.Count += v.Group.Count
			}
			v.Group, title = &g, g.Headline
		}
		v.Sections = append(v.Sections, section)
	}
	v.Sections, v.Pager = pageIn(r, v.Sections, nth, fewOutboxes, "")
	return r.show("list", page{Title: title, Section: "queue", Data: v})
}

func (r *request) listSection(database string, list admin.CaseList) listSection {
	actions := bulkActions(list.Cases)
	s := listSection{Selected: r.buttons(actions)}
	s.Table = caseTable{Database: database, Cases: list.Cases, Pick: len(s.Selected) > 0}
	if len(r.filterPairs("kind", "state", "all")) > 0 { // an empty filter never means all
		s.Matching = r.buttons(actions, append([]string{"database", database}, r.filterPairs()...)...)
		recommend(s.Matching, list.Cases...)
	}
	if list.Next != "" {
		s.Next = r.with("list", "database", database, "after", list.Next, "page", "")
	}
	return s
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

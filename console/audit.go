package console

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

type auditView struct {
	Databases []tab
	Filter    admin.AuditFilter
	Actions   []tab
	Filtered  bool
	Entries   []answer[admin.Entry]
	Older     []tab // a link to the next page of each database that has one
}

func auditPage(r *request) error {
	databases, in := r.scope(), reader{r: r}
	filter, part := in.auditFilter(), in.page()
	if in.err != nil {
		return in.err
	}
	answers, err := gather(r, databases, func(ctx context.Context, s *admin.Admin) (admin.AuditList, error) {
		return s.Audit(ctx, filter, part)
	})
	if err != nil {
		return err
	}
	actions := []string{"", "Every action"}
	for _, a := range state.Actions {
		actions = append(actions, string(a.Code), state.Sentence(a.Code))
	}
	v := auditView{
		Databases: r.databaseTabs("audit", true), Filter: filter, Actions: choices(string(filter.Action), actions...),
		Filtered: filter != admin.AuditFilter{} || part.After != "",
	}
	for _, a := range answers {
		for _, e := range a.Value.Entries {
			v.Entries = append(v.Entries, answer[admin.Entry]{a.Database, e})
		}
		if a.Value.Next != "" {
			v.Older = append(v.Older, tab{Label: a.Database, Link: r.with("audit", "database", a.Database, "after", a.Value.Next)})
		}
	}
	slices.SortStableFunc(v.Entries, func(a, b answer[admin.Entry]) int { return b.Value.At.Compare(a.Value.At) })
	return r.show("audit", page{Title: "Audit log", Section: "audit", Data: v})
}

// noteDone confirms the change that led here. The link holds only the number of its audit entry,
// so it cannot be made to say what did not happen.
func (r *request) noteDone() {
	id, _ := strconv.ParseInt(r.Form.Get("done"), 10, 64)
	s, err := r.database()
	if id <= 0 || err != nil {
		return
	}
	list, err := s.Audit(r.Context(), admin.AuditFilter{PartOf: id}, admin.Page{Limit: 1, After: strconv.FormatInt(id+1, 10)})
	if err != nil || len(list.Entries) == 0 {
		return // the page itself says if the database is away
	}
	e := list.Entries[0]
	what := cmp.Or(e.Subject, e.Kind+" "+e.Name)
	if e.More > 0 {
		what = count(e.More+1, "case")
	}
	r.notices = append(r.notices, notice{
		Tone: "good", Title: actionInfo(e.Action).Done + ": " + what + ".",
		Link: link("audit", "database", s.Name(), "part_of", strconv.FormatInt(id, 10)),
	})
}

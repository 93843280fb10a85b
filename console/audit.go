package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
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
	Older     string
}

const entriesOnPage = 50

func auditPage(r *request) error {
	databases, in := r.scope(), reader{r: r}
	filter, part := in.auditFilter(), in.page()
	places, err := auditPlaces(databases.members, part.After)
	if in.noteUnread(); in.err != nil || err != nil {
		return cmp.Or(in.err, err)
	}
	answers, err := gather(r, databases, func(ctx context.Context, s *admin.Admin) (admin.AuditList, error) {
		return s.Audit(ctx, filter, admin.Page{Limit: part.Limit, After: places.Get(s.Name())})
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
	var more bool
	if v.Entries, more = mergeAudit(answers, places); databases.many() {
		// A place in each would make too long a link, so it goes on by time, and keeps the entries of one time together.
		n := min(cmp.Or(part.Limit, entriesOnPage), len(v.Entries))
		for n < len(v.Entries) && v.Entries[n].Value.At.Equal(v.Entries[n-1].Value.At) {
			n++
		}
		if more || n < len(v.Entries) {
			v.Entries, v.Older = v.Entries[:n], r.with("audit", "to", iso(v.Entries[n-1].Value.At))
		}
	} else if more && len(databases.members) == 1 {
		v.Older = r.with("audit", "after", places.Get(databases.members[0].Name()))
	} else if more {
		v.Older = r.with("audit", "after", places.Encode())
	}
	return r.show("audit", page{Title: "Audit log", Section: "audit", Data: v})
}

// auditPlaces returns where each database's log goes on. Over several, "after" holds a place for each.
func auditPlaces(databases []*admin.Admin, after string) (url.Values, error) {
	if len(databases) == 1 {
		return url.Values{databases[0].Name(): {after}}, nil
	}
	places, err := url.ParseQuery(after)
	for name := range places {
		if err != nil || !slices.ContainsFunc(databases, func(s *admin.Admin) bool { return s.Name() == name }) {
			return nil, refusef(http.StatusBadRequest, "%q is not a place in the audit log of all databases.", after)
		}
	}
	return places, nil
}

// mergeAudit takes the newest entries of all, and moves places past them. It stops where a database's page
// ends, since that one's next entry may be newer than any that is left.
func mergeAudit(answers []answer[admin.AuditList], places url.Values) (merged []answer[admin.Entry], more bool) {
	for {
		var newest *answer[admin.AuditList]
		for i, a := range answers {
			if len(a.Value.Entries) == 0 && a.Value.Next != "" {
				return merged, true
			}
			if len(a.Value.Entries) > 0 && (newest == nil || a.Value.Entries[0].At.After(newest.Value.Entries[0].At)) {
				newest = &answers[i]
			}
		}
		if newest == nil {
			return merged, false
		}
		e := newest.Value.Entries[0]
		merged, newest.Value.Entries = append(merged, answer[admin.Entry]{newest.Database, e}), newest.Value.Entries[1:]
		places.Set(newest.Database, strconv.FormatInt(e.ID, 10))
	}
}

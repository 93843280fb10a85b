package console

import (
	"net/http"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
)

// A scope is some of the fleet's outboxes, as they were when the request came.
type scope struct {
	members []*admin.Admin
	// unsearched are the patterns that may have further outboxes.
	unsearched []admin.Failure
}

// Up to fewOutboxes are shown one by one. More are summarised.
const fewOutboxes = 8

func (s scope) several() bool { return len(s.members)+len(s.unsearched) > 1 }
func (s scope) many() bool    { return len(s.members) > fewOutboxes }

func (s scope) names() []string {
	names := make([]string, len(s.members))
	for i, a := range s.members {
		names[i] = a.Name()
	}
	return names
}

// pick returns the outbox of this name, or those of the entry of this name.
func (s scope) pick(name string) (picked scope, found bool) {
	for _, a := range s.members {
		if a.Name() == name || a.Entry() == name {
			picked.members = append(picked.members, a)
		}
	}
	for _, f := range s.unsearched {
		if f.Name == name {
			picked.unsearched = append(picked.unsearched, f)
		}
	}
	return picked, len(picked.members)+len(picked.unsearched) > 0
}

// some lists the first few of names.
func some(names []string) string {
	if len(names) <= fewOutboxes {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:3], ", ") + " and " + number(int64(len(names)-3)) + " more"
}

func outboxes(n int) string {
	if n == 1 {
		return "1 outbox"
	}
	return number(int64(n)) + " outboxes"
}

var errNoOutboxes = refusef(http.StatusServiceUnavailable, "The list of databases is empty, or its patterns match no schema yet.")

// whyEmpty is the error for a scope without members.
func (s scope) whyEmpty() error {
	if len(s.unsearched) > 0 {
		return failedRead{s.unsearched[0]}
	}
	return errNoOutboxes
}

// database returns the one outbox that the request is about. The name is optional if there is only one.
func (r *request) database() (*admin.Admin, error) {
	name, all := r.Form.Get("database"), r.fleet.members
	if i := slices.IndexFunc(all, func(s *admin.Admin) bool { return s.Name() == name }); i >= 0 {
		return all[i], nil
	}
	if name == "" && len(all) == 1 && !r.fleet.several() {
		return all[0], nil
	}
	// An outbox that could not be looked for may well exist.
	for _, f := range r.fleet.unsearched {
		if name == f.Name || strings.HasPrefix(name, f.Name+".") {
			return nil, failedRead{f}
		}
	}
	switch entry, isEntry := r.fleet.pick(name); {
	case len(all) == 0:
		return nil, r.fleet.whyEmpty()
	case name == "":
		return nil, refusef(http.StatusBadRequest, "Name a database: one of %s.", some(r.fleet.names()))
	case isEntry:
		return nil, refusef(http.StatusBadRequest, "Name an outbox of %s: one of %s.", name, some(entry.names()))
	}
	return nil, refusef(http.StatusNotFound, "There is no database %q here, only %s.", name, some(r.fleet.names()))
}

// scope returns the outbox or the entry that the request names, or else all. An alert may know a database by
// another name, and its link should still lead somewhere.
func (r *request) scope() scope {
	name := r.Form.Get("database")
	if picked, found := r.fleet.pick(name); found {
		return picked
	}
	if name != "" {
		r.notify("info", "This console has no database by the name in the link, so it shows all that it has.", "")
		r.Form.Del("database")
	}
	return r.fleet
}

// databaseTabs lead to the same page for each database. One needs none, and of many they have only the way back up.
func (r *request) databaseTabs(page string, withAll bool) (tabs []tab) {
	if !r.fleet.several() {
		return nil
	}
	chosen, names := r.Form.Get("database"), r.fleet.names()
	add := func(label, name string) {
		tabs = append(tabs, tab{label, r.with(page, "database", name, "after", "", "of", "", "part_of", "", "page", ""), chosen == name})
	}
	if withAll {
		add("All databases", "")
	}
	if r.fleet.many() {
		names = nil
		if s, err := r.database(); err == nil && withAll && s.Entry() != chosen {
			names = append(names, s.Entry())
		}
	}
	if chosen != "" && !slices.Contains(names, chosen) {
		names = append(names, chosen)
	}
	for _, name := range names {
		add(name, name)
	}
	if r.fleet.many() && (page != "" || chosen != "") {
		tabs = append(tabs, tab{Label: "Find an outbox…", Link: link("") + "#outboxes"})
	}
	if len(tabs) == 1 {
		return nil
	}
	return tabs
}

package console

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
)

// A fleetView takes the place of the map and each outbox's tables, when there are many outboxes.
type fleetView struct {
	Outboxes   string
	Find, Show string
	Kept       []field
	Standings  []tab
	Rows       []outboxRow
	Pager      pager
}

// A standing is how an outbox stands, in the order of the rows.
type standing int

const (
	standsDown standing = iota
	standsNeedingPerson
	standsFailed // it could not be read, though its database answers
	standsFaulty
	standsWarned
	standsUnread
	standsCalm
)

var standingBadges = [...]struct{ Tone, Label string }{
	{"bad", "Down"}, {"bad", "Needs a person"}, {"bad", "Not read"}, {"bad", "Fault"}, {"warn", "Warning"}, {"warn", "No answer yet"}, {"good", "OK"},
}

// A rowFilter is a value of the parameter show.
type rowFilter struct {
	value, label string
	has          func(outboxRow) bool
}

var shown = []rowFilter{
	{"person", "Needs a person", func(row outboxRow) bool { return row.standing == standsNeedingPerson }},
	{"problems", "Problems", func(row outboxRow) bool { return row.troubled }},
	{"unread", "Not read", func(row outboxRow) bool { return row.Totals == nil }},
	{"ok", "OK", func(row outboxRow) bool { return row.standing == standsCalm }},
}

// An outboxRow is an outbox, or all those of a database that gave no answer.
type outboxRow struct {
	Name string
	// Covers says how many outboxes it stands for, unless that is just itself.
	Covers string
	// Totals is nil without an answer.
	Totals *totals
	// Problem is its worst, and More counts the others.
	Problem notice
	More    int64

	standing standing
	// troubled means that it has a problem which the queue does not show.
	troubled bool
	outboxes []string
	// words are what a filter is compared with, besides the names.
	words string
}

// Badge says how it stands.
func (row outboxRow) Badge() any { return standingBadges[row.standing] }

const outboxesOnPage = 25

func (r *request) drawFleet(s scope, statuses []admin.Status) (*fleetView, error) {
	in := reader{r: r}
	v := &fleetView{Outboxes: outboxes(len(s.members)), Find: strings.TrimSpace(in.get("find")), Show: in.get("show")}
	page, chosen := in.number("page"), slices.IndexFunc(shown, func(s rowFilter) bool { return s.value == v.Show })
	if in.err != nil {
		return nil, in.err
	} else if chosen < 0 && v.Show != "" {
		return nil, refusef(http.StatusBadRequest, "The parameter show must be person, problems, unread or ok.")
	}
	if len(s.unsearched) > 0 {
		v.Outboxes = "At least " + v.Outboxes
	}
	for _, name := range []string{"database", "last", "of", "show"} {
		if value := r.Form.Get(name); value != "" {
			v.Kept = append(v.Kept, field{name, value})
		}
	}

	rows := r.lackRows()
	for _, status := range statuses {
		rows = append(rows, outboxRowOf(status))
	}
	rows = slices.DeleteFunc(rows, func(row outboxRow) bool { return !row.has(v.Find) })
	v.Standings = []tab{{"All", r.with("", "show", "", "page", "") + "#outboxes", chosen < 0}}
	for i, s := range shown {
		var n int64
		for _, row := range rows {
			if s.has(row) {
				n += int64(len(row.outboxes))
			}
		}
		if n > 0 || i == chosen {
			v.Standings = append(v.Standings, tab{s.label + " " + number(n), r.with("", "show", s.value, "page", "") + "#outboxes", i == chosen})
		}
	}
	rows = slices.DeleteFunc(rows, func(row outboxRow) bool {
		return chosen >= 0 && !shown[chosen].has(row)
	})
	slices.SortStableFunc(rows, func(a, b outboxRow) int {
		if a.standing == standsNeedingPerson && b.standing == standsNeedingPerson {
			return cmp.Compare(b.Totals.NeedsPerson.N, a.Totals.NeedsPerson.N)
		}
		return cmp.Compare(a.standing, b.standing)
	})
	v.Rows, v.Pager = pageIn(r, rows, page, outboxesOnPage, "#outboxes")
	return v, nil
}

func (row outboxRow) has(words string) bool {
	has := func(s string) bool { return strings.Contains(strings.ToLower(s), strings.ToLower(words)) }
	return has(row.Name) || has(row.words) || slices.ContainsFunc(row.outboxes, has)
}

func outboxRowOf(s admin.Status) outboxRow {
	row := outboxRow{Name: s.Database, Totals: new(totals), standing: standsCalm, outboxes: []string{s.Database}}
	row.Totals.add(s)
	if len(s.Problems) > 0 {
		worst := s.Problems[0]
		row.Problem, row.More, row.standing = notice{Title: worst.Text}, int64(len(s.Problems)-1), standsWarned
		if worst.Level == admin.Fault {
			row.standing = standsFaulty
		}
	}
	for _, f := range s.Problems {
		row.words += f.Text + "\n"
		row.troubled = row.troubled || !slices.Contains(inQueue, f.Check)
	}
	if s.NeedsPerson > 0 {
		row.standing = standsNeedingPerson
	}
	return row
}

// lackRows has one row for a database that is down, and one for each entry that has outboxes yet to answer.
func (r *request) lackRows() (rows []outboxRow) {
	for _, f := range r.lack.failures {
		row := outboxRow{Name: f.Name, Problem: r.failureNotice(f), standing: standsFailed, outboxes: f.Outboxes, words: f.Finding.Text}
		if f.Down {
			row.standing = standsDown
		}
		if slices.ContainsFunc(r.fleet.unsearched, func(u admin.Failure) bool { return u.Name == f.Name }) {
			row.Covers = "its outboxes are not known"
		} else if len(f.Outboxes) > 1 {
			row.Covers = outboxes(len(f.Outboxes))
		}
		rows = append(rows, row)
	}
	for i, a := range r.lack.unread {
		if i == 0 || a.Entry() != r.lack.unread[i-1].Entry() {
			rows = append(rows, outboxRow{Name: a.Name(), standing: standsUnread})
		}
		row := &rows[len(rows)-1]
		if row.outboxes = append(row.outboxes, a.Name()); len(row.outboxes) > 1 {
			row.Name, row.Covers = a.Entry(), outboxes(len(row.outboxes))
		}
	}
	return rows
}

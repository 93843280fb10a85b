package console

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/wire/text"
)

//go:embed templates
var templateFiles embed.FS

// A page is what the layout needs, and Data for the page's own template.
type page struct {
	Title   string
	Section string // of the navigation
	Query   string // for the search box
	Live    bool   // it refreshes itself; any other page says that it does not
	Status  int
	Data    any
	// ListsLack means that it has a row for each database that could not be read.
	ListsLack bool

	// show fills in the rest.
	Database string // the outbox or entry that is chosen, if there are several
	// Apart means that what the page has may be of several.
	Several, Apart bool
	User           User
	CanAct, Hidden bool
	Notices        []notice
	// Without is empty, or else qualifies a statement that some databases had no part in.
	Without string
	// Every is the time between two refreshes, in milliseconds.
	Every int
	Now   time.Time
}

type notice struct {
	ID, Tone, Title, Text string
	// Database is named before the title. Error is a process's own words, which Step follows. Detail is more of them, folded away.
	Database, Error, Step, Detail string
	Facts                         []tallyView
	Links                         []tab
}

func (r *request) notify(tone, title, text string) {
	r.notices = append(r.notices, notice{Tone: tone, Title: title, Text: text})
}

// noticeOf shows a finding about a database.
func (r *request) noticeOf(database string, f admin.Finding) notice {
	n := notice{Tone: "warn", Title: f.Text, Text: r.step(database, f.Fix), Detail: f.Detail}
	if f.Level == admin.Fault {
		n.Tone = "bad"
	}
	if what, reported, found := strings.Cut(f.Text, ": "); found && !strings.HasSuffix(reported, ".") {
		n.Title, n.Error, n.Text, n.Step = what+":", reported, "", n.Text
	}
	return n
}

// notifyAll shows those findings that the page does not have yet.
func (r *request) notifyAll(database string, findings []admin.Finding) {
	for _, f := range findings {
		if !slices.ContainsFunc(r.notices, func(n notice) bool { return n.Title == f.Text }) {
			r.notices = append(r.notices, r.noticeOf(database, f))
		}
	}
}

// A tab is one of a row of links.
type tab struct {
	Label, Link string
	Current     bool
}

// A caseTable is what the template "cases" draws.
type caseTable struct {
	Database string
	Cases    []admin.Case
	Pick     bool // with checkboxes
}

// An eventList is what the template "timeline" draws.
type eventList struct {
	Database string
	Events   []admin.Event
	Linked   bool // the events are of several things, so each says which
}

var templates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(template.FuncMap{
		"asset": assetURL, "link": link, "stamp": stamp, "sentence": sentence, "capital": capital, "join": strings.Join, "split": strings.Split,
		"line":    text.Printable,
		"visible": visible,
		"brief":   func(s string) string { return text.Storable(text.Printable(s), 240) },
		"bytes":   shortBytes,
		"prose":   prose,
		"number":  number, "count": count, "bounded": bounded,
		"wide":    func(n int) int64 { return int64(n) },
		"whole":   func(f float64) int64 { return int64(f) },
		"seconds": func(s float64) string { return span(time.Duration(min(s, 1e9) * float64(time.Second))) },
		"ago":     func(t time.Time) string { return relative(t, time.Now()) },
		"iso":     iso,
		"state":   stateBadge, "tone": eventTone, "cause": state.Cause, "messageCause": messageCause, "difference": difference, "auditFacts": auditFacts, "kindName": kindName, "placeOf": placeOf, "actionName": actionName,
		"caseTable": func(database string, cases []admin.Case) caseTable {
			return caseTable{Database: database, Cases: cases}
		},
		"eventList": func(database string, events []admin.Event, linked bool) eventList {
			return eventList{database, events, linked}
		},
		"notice": func(tone, title, text string) notice { return notice{Tone: tone, Title: title, Text: text} },
	}).ParseFS(templateFiles, "templates/layout.html", "templates/parts.html", "templates/map.html", "templates/fleet.html"))
	pages := map[string]*template.Template{}
	for _, name := range []string{"overview", "queue", "list", "item", "search", "audit", "checks", "verify", "history", "adopt", "confirm", "outcome", "error"} {
		pages[name] = template.Must(template.Must(shared.Clone()).ParseFS(templateFiles, "templates/"+name+".html"))
	}
	return pages
})

// show sends the whole page or nothing.
func (r *request) show(name string, p page) error {
	p.Several, p.User, p.CanAct, p.Hidden = r.fleet.several(), r.user, r.canAct(), r.hidden()
	p.Notices, p.Now, p.Every = append(r.lackNotices(p.ListsLack), r.notices...), cmp.Or(r.asOf, time.Now()), 5000
	if r.following {
		p.Every = 1000
	}
	if r.lack.any() {
		p.Without = " (without " + text.Printable(some(r.lack.names())) + ")"
	}
	if _, found := r.fleet.pick(r.Form.Get("database")); found && p.Several {
		p.Database = r.Form.Get("database")
	}
	_, notOne := r.database()
	p.Apart = notOne != nil
	var html bytes.Buffer
	if err := templates()[name].ExecuteTemplate(&html, "layout", p); err != nil {
		return fmt.Errorf("draw the page: %w", err)
	}
	r.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	r.w.Header().Set("Content-Length", strconv.Itoa(html.Len()))
	r.w.WriteHeader(max(p.Status, http.StatusOK))
	_, _ = html.WriteTo(r.w) // nobody is left to tell
	return nil
}

// A phrase is a part of a sentence, in which backquotes mark a command.
type phrase struct {
	Text string
	Code bool
}

func prose(s string) (phrases []phrase) {
	parts := strings.Split(visible(s), "`")
	if len(parts)%2 == 0 {
		parts = []string{visible(s)}
	}
	for i, part := range parts {
		phrases = append(phrases, phrase{part, i%2 == 1})
	}
	return phrases
}

func shortBytes(b admin.Bytes) string {
	return text.Storable(text.Printable(string(b[:min(len(b), 2048)])), 1024)
}

func iso(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

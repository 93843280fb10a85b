package console

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/wire/text"
)

type searchView struct {
	admin.Trace
	Found bool
	// Unsearched names the databases that it lacks. Everywhere leads from a search of some to that of all.
	Unsearched, Everywhere string
	// Searching is set until there is a Trace, and says what is being searched.
	Searching string
	Journeys  []journeyView
	Timeline  []admin.Event
}

type journeyView struct {
	admin.Journey
	Steps []stepView
}

type stepView struct {
	admin.Sighting
	Title string
	Badge state.Info
}

var stepTitles = map[string]string{"outbox": "Outbox", "relay": "Relay", "kafka": "Kafka", "consumer": "Consumer", "operation": "Operation"}

// found is the answer of a search, and the text that gave it.
type found struct {
	in    scope
	text  string
	trace admin.Trace
}

func (r *request) find(ctx context.Context, s scope, text string) (found, error) {
	trace, err := r.story(ctx, s, text)
	// A key may begin or end with a space, but more often a paste does.
	if trimmed := strings.TrimSpace(text); err == nil && !trace.Found() && trimmed != text && trimmed != "" {
		return r.find(ctx, s, trimmed)
	}
	return found{s, text, trace}, err
}

func searchPage(r *request) error {
	query := r.Form.Get("q")
	if query == "" {
		return r.show("search", page{Title: "Search", Data: searchView{}})
	}
	s := r.scope()
	result, err := r.search(s, query)
	if err != nil {
		return err
	} else if result == nil {
		r.following = true
		return r.show("search", page{Title: query, Query: query, Live: true, Data: searchView{Searching: outboxes(len(s.members))}})
	}
	trace, query := result.trace, result.text
	if err := r.noteMissing(result.in, trace); err != nil {
		return err
	}
	trace.Notes = slices.Clone(trace.Notes) // another viewer may have the same
	for i, note := range trace.Notes {
		trace.Notes[i] = withSubject(note, query)
	}
	v := searchView{Trace: trace, Found: trace.Found(), Timeline: trace.Timeline()}
	if v.Unsearched = some(r.lack.names()); len(s.members)+len(s.unsearched) < len(r.fleet.members)+len(r.fleet.unsearched) {
		v.Partial, v.Everywhere = true, r.with("search", "database", "")
	}
	for _, j := range trace.Journeys {
		view := journeyView{Journey: j}
		for _, m := range j.Steps {
			view.Steps = append(view.Steps, stepView{m, stepTitles[m.Place], state.StepInfo(state.State(m.State), state.TraceReason(m.Reason))})
		}
		v.Journeys = append(v.Journeys, view)
	}
	return r.show("search", page{Title: query, Query: query, Data: v})
}

// withSubject fills in the command that a note names, unless a page cannot show the query exactly.
func withSubject(note, query string) string {
	if text.Printable(query) != query || strings.Contains(query, "`") || strings.Contains(query, "  ") {
		return note
	}
	subject := text.Quote(query)
	if strings.HasPrefix(query, "-") {
		subject = "--key " + subject
	}
	return strings.Replace(note, "trace ID-or-KEY", "trace "+subject, 1)
}

// noteMissing reports the databases that a trace lacks as every page does. It fails if it lacks all.
func (r *request) noteMissing(s scope, trace admin.Trace) error {
	errs := map[string]error{}
	for _, e := range trace.Errors {
		errs[e.Database] = e.Err
	}
	var answers []admin.Answer[struct{}]
	for _, a := range s.members {
		answers = append(answers, admin.Answer[struct{}]{Admin: a, Err: errs[a.Name()]})
	}
	_, err := sift(r, s, answers)
	return err
}

func apiStory(r *request) error {
	parameters := reader{r: r}
	query := parameters.get("q")
	if r.Form.Has("database") {
		return refusef(http.StatusBadRequest, "A story covers all databases; api/trace has the part of one.")
	}
	if err := parameters.refuseUnread(); err != nil {
		return err
	}
	s := r.fleet
	trace, err := r.story(r.Context(), s, query)
	if err == nil {
		err = r.noteMissing(s, trace)
	}
	if err == nil {
		r.writeJSON(http.StatusOK, trace)
	}
	return err
}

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
	Found    bool
	Journeys []journeyView
	Timeline []admin.Event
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

func searchPage(r *request) error {
	query := r.Form.Get("q")
	if query == "" {
		return r.show("search", page{Title: "Search", Data: searchView{}})
	}
	trace, err := r.story(query)
	// A key may begin or end with a space, but more often a paste does.
	if trimmed := strings.TrimSpace(query); err == nil && !trace.Found() && trimmed != query && trimmed != "" {
		query = trimmed
		trace, err = r.story(query)
	}
	if err == nil {
		err = r.noteMissing(trace)
	}
	if err != nil {
		return err
	}
	for i, note := range trace.Notes {
		trace.Notes[i] = withSubject(note, query)
	}
	v := searchView{Trace: trace, Found: trace.Found(), Timeline: trace.Timeline()}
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
func (r *request) noteMissing(trace admin.Trace) error {
	_, err := gather(r, r.h.databases, func(_ context.Context, s *admin.Admin) (none struct{}, _ error) {
		if i := slices.IndexFunc(trace.Errors, func(e admin.DatabaseError) bool { return e.Database == s.Name() }); i >= 0 {
			return none, trace.Errors[i].Err
		}
		return none, nil
	})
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
	trace, err := r.story(query)
	if err == nil {
		err = r.noteMissing(trace)
	}
	if err == nil {
		r.writeJSON(http.StatusOK, trace)
	}
	return err
}

package render

import (
	"slices"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/wire/text"
)

func (p *Page) timeline(events []admin.Event, withPlace bool) {
	several := slices.ContainsFunc(events, func(e admin.Event) bool { return e.ID != events[0].ID })
	rows := make([][]string, len(events))
	for i, e := range events {
		what := e.Summary + When(e.WaitSeconds > 0, ", then a wait of "+spanOf(e.WaitSeconds))
		if note := e.Why + e.Error; note != "" {
			what += ": " + Clip(note, 100)
		}
		rows[i] = []string{Stamp(e.At), When(withPlace, e.Place+When(e.Place == "person", " on")+" "+e.Name), When(several, Clip(e.ID, 40)), what}
	}
	p.table("TIME,WHERE,ID,EVENT", rows)
}

// Trace writes each message's steps, the timeline, and what is missing.
func (p *Page) Trace(t admin.Trace) {
	several := len(t.Databases)+len(t.Errors) > 1
	if t.Found() {
		p.Line("%s%s", When(t.Partial, "Partial: "), t.Summary)
	}
	for _, j := range t.Journeys {
		p.Gap()
		if j.ID == "" {
			p.Line("Operations that none of these messages asked for")
		} else {
			p.Line("Message %s%s%s", Clip(j.ID, 255), When(j.Type != "", " ("+j.Type+")"), When(j.CausedBy != "", ", a follow-up of "+Clip(j.CausedBy, 255)))
		}
		rows := make([][]string, len(j.Steps))
		for i, m := range j.Steps {
			p.Database = When(several, m.Database)
			rows[i] = []string{
				"  " + m.Place + " " + m.Name + When(m.Place == "operation", " "+Clip(m.ID, 60)) + When(p.Database != "", " in "+p.Database),
				state.StepInfo(state.State(m.State), state.TraceReason(m.Reason)).Label, p.ref(m.Ref),
				m.Summary + When(m.WaitsFor != "", " See "+p.ref(m.WaitsFor)+"."),
			}
		}
		p.table("", rows)
	}
	p.timeline(t.Timeline(), true)
	var unreached []admin.Unreached
	for _, s := range t.Databases {
		for _, u := range s.Unreached {
			u.Name += When(several, " in "+s.Database)
			unreached = append(unreached, u)
		}
	}
	p.unreached(unreached)
	if t.Partial {
		p.Gap()
	}
	var failed []string
	for _, e := range t.Errors {
		failed = append(failed, e.Database)
	}
	if len(failed) == 1 {
		p.Line("Partial: database %s did not answer, and its part is missing.", failed[0])
	} else if len(failed) > 1 {
		p.Line("Partial: databases %s did not answer, and their parts are missing.", text.Some(failed))
	}
	for _, note := range t.Notes {
		p.Line("Partial: %s", note)
	}
}

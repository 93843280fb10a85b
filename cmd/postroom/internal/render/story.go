package render

import (
	"cmp"
	"slices"

	"github.com/postroom/postroom/admin"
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

// Stories makes one story of those of several databases. Its order rests on their clocks.
func (p *Page) Stories(stories []admin.Story, names []string) {
	var (
		rows      [][]string
		events    []admin.Event
		notes     []string
		unreached []admin.Unreached
	)
	for i, s := range stories {
		p.Database = names[i]
		in := When(names[i] != "", " in "+names[i])
		for _, m := range s.Messages {
			rows = append(rows, []string{Clip(m.ID, 60), m.Type, m.Place + " " + m.Name + in, m.State, p.ref(m.Ref)})
		}
		for _, c := range s.Cases {
			if c.Kind == admin.KindOperation || c.Kind == admin.KindConflict {
				rows = append(rows, []string{Clip(c.ID, 60), "", string(c.Kind) + " " + c.Name + in, c.State, p.ref(c.Ref)})
			}
		}
		for _, e := range s.Timeline {
			// Each consumer's database knows when the message was enqueued.
			if e.What != "enqueued" || !slices.ContainsFunc(events, func(seen admin.Event) bool { return seen.What == e.What && seen.ID == e.ID }) {
				e.Name += When(e.What != "enqueued", in)
				events = append(events, e)
			}
		}
		for _, u := range s.Unreached {
			u.Name += in
			unreached = append(unreached, u)
		}
		notes = append(notes, s.Notes...)
	}
	slices.SortStableFunc(events, func(a, b admin.Event) int { return cmp.Compare(a.At.UnixMicro(), b.At.UnixMicro()) })
	p.table("ID,TYPE,WHERE,NOW,CASE", rows)
	p.timeline(events, true)
	p.unreached(unreached)
	for _, note := range notes {
		p.Gap()
		p.Line("%s", note)
	}
}

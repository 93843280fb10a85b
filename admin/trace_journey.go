package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/wire/text"
)

// tell puts the answers together. It does no I/O.
func (q *inquiry) tell() Trace {
	all := Trace{Journeys: []Journey{}, Databases: []Story{}, Errors: []DatabaseError{}}
	tracers, ids := q.answered(), q.all()
	if len(tracers) == 0 {
		ids = nil
	}
	for _, id := range ids {
		q.addRecords(tracers, id)
		for _, p := range q.passagesOf(tracers, id) {
			all.Journeys = append(all.Journeys, q.journeyOf(tracers, p))
		}
	}
	// Those whose commit has no time come last.
	committed := func(j Journey) time.Time { return *cmp.Or(j.Steps[0].At, new(time.Unix(1<<40, 0))) }
	slices.SortStableFunc(all.Journeys, func(a, b Journey) int { return committed(a).Compare(committed(b)) })
	all.Journeys = addOperations(all.Journeys, tracers)
	for i, j := range all.Journeys {
		if !slices.ContainsFunc(all.Journeys, func(other Journey) bool { return other.ID == j.CausedBy }) && j.CausedBy == q.Text {
			all.Journeys[i].CausedBy = "" // it is a correlation id, and no message
		}
	}

	named := slices.ContainsFunc(all.Journeys, func(j Journey) bool { return j.ID == q.Text })
	for _, t := range tracers {
		if t.keysCutAt != nil && !named {
			t.note(fmt.Sprintf("Applied messages were searched by key only back to %s; an id finds older ones.", t.keysCutAt.UTC().Format(time.RFC3339)))
		}
		if len(t.Timeline) >= cases.MaxEvents {
			t.note(fmt.Sprintf("The timeline has only the last %d events.", cases.MaxEvents))
		}
		for _, note := range t.notes {
			q.note(note)
		}
		all.Databases = append(all.Databases, q.storyOf(t, ids))
	}
	for i, err := range q.errs {
		if err != nil {
			all.Errors = append(all.Errors, DatabaseError{q.databases[i].name, err.Error(), err})
		}
	}
	all.Notes = append([]string{}, q.notes...)
	if len(q.databases) == 1 { // several have their schemas in their addresses
		all.Notes = convert(q.notes, func(note string) string { return q.databases[0].addressed(Finding{Fix: note}).Fix })
	}
	all.Partial = len(all.Notes)+len(all.Errors) > 0
	all.Summary = q.summarize(&all)
	return all
}

// unconfirmed returns the candidates of which nothing has shown the key.
func (q *inquiry) unconfirmed(t *tracer, ids []string) (list []Unreached) {
	for _, c := range t.candidates {
		if slices.Contains(ids, c.ID) || slices.ContainsFunc(list, func(u Unreached) bool { return u.ID == c.ID }) ||
			slices.ContainsFunc(q.log.records, func(r *logRecord) bool { return r.id == c.ID && r.topic == c.Topic }) {
			continue
		}
		list = append(list, Unreached{"message", c.Topic, c.ID,
			"consumer " + c.Consumer + " applied it, and keeps only a short hash of its key, which other keys share; Kafka has the key itself"})
	}
	return list
}

// storyOf sorts a database's sightings by message and place.
func (q *inquiry) storyOf(t *tracer, ids []string) Story {
	s := t.Story
	places := []string{placeOutbox, placeRelay, placeKafka, placeConsumer}
	slices.SortStableFunc(s.Messages, func(a, b Sighting) int {
		return cmp.Or(slices.Index(ids, a.ID)-slices.Index(ids, b.ID), slices.Index(places, a.Place)-slices.Index(places, b.Place))
	})
	s.Unreached = append(s.Unreached, q.unconfirmed(t, ids)...)
	sortEvents(s.Timeline)
	s.Timeline, s.Notes = s.Timeline[max(0, len(s.Timeline)-cases.MaxEvents):], append(s.Notes, t.notes...)
	return s
}

// addRecords gives a message's records to the database that publishes their topic, or else to the first,
// unless a relay's sent log has them.
func (q *inquiry) addRecords(tracers []*tracer, id string) {
	for _, r := range q.log.byID[id] {
		t := tracers[max(0, slices.IndexFunc(tracers, func(t *tracer) bool { return t.publishes(r.topic) }))]
		if at := timeOf(r.enqueued); at != nil && enqueuedAt([]*tracer{t}, id) == nil {
			t.Timeline = append(t.Timeline, enqueuedByItsOwnTime(id, r.topic, *at))
		}
		if slices.ContainsFunc(sightingsOf(tracers, id), func(m Sighting) bool {
			return m.Place == placeRelay && m.Topic == r.topic && m.Location != nil && *m.Location == r.Location
		}) {
			continue
		}
		m := Sighting{
			ID: id, Topic: r.topic, Type: r.eventType, Place: placeKafka, Name: r.topic, State: string(state.Published), At: timeOf(r.written),
			Summary: "Kafka has it at " + r.String() + ".", Location: new(r.Location),
		}
		if !r.hasKey && slices.ContainsFunc(q.log.byID[id], func(other *logRecord) bool { return other.hasKey && other.topic == r.topic }) {
			m.Summary = "Another key's message has the same id, at " + r.String() + "."
		}
		if t.Messages = append(t.Messages, m); m.At != nil {
			t.Timeline = append(t.Timeline, Event{At: *m.At, Place: m.Place, Name: m.Name, ID: id, What: m.State, Summary: "published to " + r.String()})
		}
	}
}

func sightingsOf(tracers []*tracer, id string) (found []Sighting) {
	for _, t := range tracers {
		for _, m := range t.Messages {
			if m.ID == id {
				found = append(found, m)
			}
		}
	}
	return found
}

func enqueuedAt(tracers []*tracer, id string) *time.Time {
	for _, t := range tracers {
		// The timeline has a held message's time, and may have left out an older one.
		if i := slices.IndexFunc(t.events, func(e cases.Event) bool { return e.ID == id && e.What == state.Enqueued }); i >= 0 {
			return new(t.events[i].At)
		}
		if i := slices.IndexFunc(t.Timeline, func(e Event) bool { return e.ID == id && e.What == state.Enqueued }); i >= 0 {
			return new(t.Timeline[i].At)
		}
	}
	return nil
}

// passagesOf returns one for each topic on which the id was seen.
func (q *inquiry) passagesOf(tracers []*tracer, id string) (passages []passage) {
	seen := sightingsOf(tracers, id)
	now := len(seen)
	for _, m := range q.earlier {
		if m.ID == id {
			seen = append(seen, m)
		}
	}
	onTopic := slices.ContainsFunc(seen, func(m Sighting) bool { return m.Topic != "" })
	for n, m := range seen {
		if m.Topic == "" && onTopic { // an imported id has none
			continue
		}
		i := slices.IndexFunc(passages, func(p passage) bool { return p.topic == m.Topic })
		if i < 0 {
			i, passages = len(passages), append(passages, passage{id: id, topic: m.Topic, at: enqueuedAt(tracers, id)})
		}
		p := &passages[i]
		if p.eventType == "" || p.eventType == "*" {
			p.eventType = cmp.Or(m.Type, p.eventType)
		}
		if p.location == nil || p.location.Offset < 0 {
			p.location = cmp.Or(m.Location, p.location)
		}
		if n < now && m.State != string(state.Published) && (m.Place == placeOutbox || m.Place == placeRelay) {
			p.unpublished, p.discarded = true, m.State == string(state.Discarded)
		}
	}
	for i, p := range passages {
		for _, r := range q.log.byID[id] {
			if r.topic == p.topic && p.eventType == "" { // a sent log has no types
				passages[i].eventType = r.eventType
			}
		}
		if p.location != nil { // the relay has yet to delete it, or it was enqueued again
			passages[i].unpublished, passages[i].discarded = false, false
		}
	}
	return passages
}

// journeyOf lists a message's steps. It adds a sighting to the database of each consumer that has no record of it.
func (q *inquiry) journeyOf(tracers []*tracer, p passage) Journey {
	step := Sighting{ID: p.id, Topic: p.topic, Type: p.eventType, Name: p.topic}
	var publishing, consuming []Sighting
	var publishers []string
	received := map[string]bool{} // where one shard has it, the others have no step
	for _, m := range sightingsOf(tracers, p.id) {
		if m.Place == placeConsumer && m.Topic == p.topic && m.State != state.Unseen {
			received[m.Name] = true
		}
	}
	for _, t := range tracers {
		if t.publishes(p.topic) {
			publishers = append(publishers, t.Database)
		}
		first := len(consuming)
		for _, m := range t.Messages {
			switch {
			case m.ID != p.id || m.Topic != p.topic && m.Topic != "":
			case m.Place == placeConsumer:
				consuming = append(consuming, m)
			default:
				publishing = append(publishing, m)
			}
		}
		// A consumer that had the id twice tells of both in their order.
		slices.SortStableFunc(consuming[first:], func(a, b Sighting) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Or(a.At, &time.Time{}).Compare(*cmp.Or(b.At, &time.Time{})))
		})
		for _, sub := range t.subscriptions {
			if sub.Topic == p.topic && t.lookedUp[p.id] && (!sub.Sharded || !received[sub.Consumer]) &&
				!slices.ContainsFunc(consuming, func(m Sighting) bool { return m.Database == t.Database && m.Name == sub.Consumer }) {
				t.see(t.explainUnseen(sub, p), "")
				consuming = append(consuming, t.Messages[len(t.Messages)-1])
			}
		}
	}

	commit := step
	commit.Place, commit.State, commit.At = placeOutbox, state.Committed, p.at
	if i := slices.IndexFunc(publishing, func(m Sighting) bool { return m.Database != "" }); i >= 0 {
		commit.Database, commit.Summary = publishing[i].Database, "Its transaction committed."
	} else if len(publishers) > 0 {
		commit.Summary = "The time is the message's own. Its topic is written by " + text.Some(publishers) + "."
	} else {
		commit.Summary = "The time is the message's own. No database that was searched is known to write its topic."
	}
	if len(publishing) == 0 {
		step.Place, step.State = placeKafka, string(state.Published)
		switch consumed := slices.ContainsFunc(consuming, func(m Sighting) bool { return m.State != state.Unseen }); {
		case p.location != nil:
			step.Summary = "A consumer read it at " + p.location.String() + "."
		case consumed && len(publishers) > 0:
			step.Summary = "A consumer has received it. Its record was not read, so its offset is not known."
		case consumed:
			step.State = state.Unseen
			step = step.because(state.TraceNotKnown, "Its record was not read, so it is not known whether it came through Kafka.")
		default:
			step.State = state.Unseen
			step = step.because(state.TraceNotKnown, "It left the outbox during the search. Search again.")
		}
		publishing = []Sighting{step}
	}
	if len(consuming) == 0 && !p.unpublished {
		step.Place, step.Name, step.State = placeConsumer, "", state.Unseen
		consuming = []Sighting{step.because(state.TraceNotKnown, "No database that was searched has a consumer of its topic.")}
	}
	return Journey{ID: p.id, Topic: p.topic, Type: p.eventType, CausedBy: q.causes[p.id], Steps: slices.Concat([]Sighting{commit}, publishing, consuming)}
}

// addOperations puts each operation after the message that asked for it, and the others in a journey of their own.
func addOperations(journeys []Journey, tracers []*tracer) []Journey {
	for _, t := range tracers {
		for _, c := range t.Cases {
			if c.Kind != KindOperation && c.Kind != KindConflict {
				continue
			}
			i := slices.IndexFunc(journeys, func(j Journey) bool { return j.ID == c.Source || j.ID == "" })
			if i < 0 {
				i, journeys = len(journeys), append(journeys, Journey{})
			}
			step := t.explainOperation(c)
			step.Database = t.Database
			journeys[i].Steps = append(journeys[i].Steps, step)
		}
	}
	return journeys
}

func (q *inquiry) summarize(all *Trace) string {
	if !all.Found() {
		return q.explainNothing(all)
	}
	var messages, calls, needsPerson, failed, waiting, unknown, unhandled int64
	for _, j := range all.Journeys {
		if j.ID != "" {
			messages++
		}
		if j.passedOver() {
			unhandled++
		}
		for _, m := range j.Steps {
			if m.Place == placeOperation {
				calls++
			}
			switch s, r := state.State(m.State), state.TraceReason(m.Reason); {
			case slices.ContainsFunc(all.Databases, func(d Story) bool {
				return d.Database == m.Database && slices.ContainsFunc(d.Cases, func(c Case) bool { return c.Ref == m.Ref && c.NeedsPerson })
			}):
				needsPerson++
			case s == state.PermanentFailed, s == state.Discarded:
				failed++
			case r == state.TraceNotKnown, r == state.TraceExpired, s == state.Unknown:
				unknown++
			case m.passedOver(), r == state.TraceUnpublished:
			case !s.Closed() && s != state.Committed && s != state.Imported:
				waiting++
			}
		}
	}
	summary := plural(messages, "message") + "."
	if calls > 0 {
		summary = fmt.Sprintf("%s and %s.", plural(messages, "message"), plural(calls, "operation"))
	}
	var open []string
	for _, part := range []struct {
		n    int64
		what string
	}{{needsPerson, "for a person"}, {failed, "failed or discarded"}, {waiting, "waiting"}, {unknown, "not known"}} {
		if part.n > 0 {
			open = append(open, plural(part.n, "step")+" "+part.what)
		}
	}
	if unhandled > 0 {
		open = append(open, plural(unhandled, "message")+" that no consumer handles")
	}
	switch {
	case len(open) > 0:
		summary += " " + strings.Join(open, ", ") + "."
	case messages+calls > 0:
		summary += " Every step that was found is done."
	default:
		return "No message or operation is known to be its own, but the records below name it or may belong."
	}
	if slices.ContainsFunc(all.Databases, func(s Story) bool { return slices.ContainsFunc(s.Cases, Case.sharesItsID) }) {
		summary += " Two messages have one id, so some steps and effects are the other's."
	}
	if slices.ContainsFunc(all.Databases, func(s Story) bool { return len(s.Unreached) > 0 }) {
		summary += " More may belong."
	}
	return summary
}

// passedOver reports whether a consumer leaves the message alone.
func (m Sighting) passedOver() bool {
	return slices.Contains([]state.TraceReason{state.TraceNoHandler, state.TraceIgnored, state.TraceBeforeStart}, state.TraceReason(m.Reason))
}

// passedOver reports whether all of its consumers do.
func (j Journey) passedOver() bool {
	return slices.ContainsFunc(j.Steps, Sighting.passedOver) &&
		!slices.ContainsFunc(j.Steps, func(m Sighting) bool { return m.Place == placeConsumer && !m.passedOver() })
}

func (q *inquiry) explainNothing(all *Trace) string {
	if len(all.Databases) == 0 {
		return "No database answered, so nothing is known."
	}
	where := "the database"
	if len(q.databases) > 1 {
		where = text.Some(convert(all.Databases, func(s Story) string { return s.Database }))
	}
	if q.log.topics > 0 {
		where += fmt.Sprintf(", nor in the %s read from %s", plural(int64(len(q.log.records)), "Kafka record"), plural(int64(q.log.topics), "topic"))
	}
	maybe := "It may be mistyped, never committed, in another database, or older than what Kafka and the consumers keep."
	if all.Partial {
		maybe = "The search was partial, so it may be in what was not searched. Or it is mistyped, was never committed, or is past its retention."
	}
	return "There is no record of it in " + where + ". " + maybe
}

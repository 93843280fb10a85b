package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// A Story is what one database knows of a message, a key or an operation.
type Story struct {
	Database string `json:"database"`
	// Messages say where each message stands, in each place that knows of it.
	Messages []Sighting `json:"messages"`
	// Cases are the parked and held messages, operations and conflicts, settled ones too.
	Cases []Case `json:"cases"`
	// Timeline has the last 200 events, the oldest first.
	Timeline []Event `json:"timeline"`
	// Unreached names up to 1,000 operations and follow-up messages that may belong to the story, and may be another's.
	Unreached []Unreached `json:"unreached"`
	// Notes say what the search may have missed.
	Notes []string `json:"notes"`
}

// Found reports whether the database knows anything of it.
func (s *Story) Found() bool {
	return len(s.Messages)+len(s.Cases)+len(s.Timeline)+len(s.Unreached) > 0
}

// Redact clears users' content: keys and the text of errors.
func (s *Story) Redact() { redact(s.Timeline, s.Cases) }

// A Sighting is where a message stands in one place.
type Sighting struct {
	ID    string `json:"id"`
	Topic string `json:"topic"`
	Type  string `json:"type"`
	// Place is outbox, relay or consumer. Name is the topic or the consumer.
	Place string `json:"place"`
	Name  string `json:"name"`
	// State is that of its case, if it has one. Otherwise it is enqueued, scheduled, published, applied,
	// imported, or unseen for a consumer that takes such messages and has no record of this one.
	State string `json:"state"`
	// At is when it came to that state, or when a scheduled message falls due.
	At  *time.Time `json:"at"`
	Ref string     `json:"ref"`
}

// A Search says what to trace.
type Search struct {
	// Text is a message id, a correlation id, a message's key, an operation's key or a target's reference. It need not be UTF-8.
	Text string
	// Thorough reads all of the tables that have no index by key or cause, however long that takes.
	// Otherwise only 50,000 rows of each are read, and as many from the end of the outbox and the schedule.
	Thorough bool
}

const (
	maxTraced  = 50
	maxScanned = 50_000
	// maxTracedEffects is how many operations and follow-ups are found, and maxShown how many are shown.
	maxTracedEffects = 10_000
	maxShown         = 4 * maxTraced
)

// Trace tells the story of a message across the outbox, each consumer and the operations and
// follow-up messages that it led to. It follows up to 50 messages, and up to 1,000 more of a conversation.
//
// A message that went through without trouble leaves only its id. So a key finds it only if the id is
// its type, a colon and the key, as generated publishers make it, or if it asked for an operation.
func (a *Admin) Trace(ctx context.Context, search Search) (Story, error) {
	t := tracer{Story: Story{Database: a.name, Messages: []Sighting{}, Cases: []Case{}, Timeline: []Event{}, Unreached: []Unreached{}, Notes: []string{}}, Search: search}
	if search.Text == "" {
		return t.Story, invalidf("give a message id, a key or a reference to trace")
	}
	if isText(search.Text) {
		t.id, t.ids = search.Text, []string{search.Text}
	}
	err := a.read(ctx, "trace", func(tx *session.Tx) error {
		return each(tx, t.findConversation, t.findByKey, t.findEffects, t.findUnpublished, t.findByID, t.findPublished, t.findClaims, t.findUnseen, t.finish)
	})
	return t.Story, err
}

type tracer struct {
	Story
	Search
	id   string      // the text, if it can be an id
	ids  []string    // the messages to follow
	rows []cases.Row // those of Cases
	// events are those that no case has.
	events []cases.Event
	// conversation has the operations whose correlation id is the text, and extra counts such messages.
	conversation []onceadmin.ID
	extra        int
}

func (t *tracer) follow(id string) {
	switch {
	case id == "" || slices.Contains(t.ids, id):
	case len(t.ids) > maxTraced+t.extra:
		t.note(fmt.Sprintf("More messages match than the %d shown; list them by key.", maxTraced+t.extra))
	default:
		t.ids = append(t.ids, id)
	}
}

func (t *tracer) note(text string) {
	if !slices.Contains(t.Notes, text) {
		t.Notes = append(t.Notes, text)
	}
}

// noteCut says that a table had more rows than were read. The searches by key and by cause share the note, as they share the remedy.
func (t *tracer) noteCut() {
	t.note(fmt.Sprintf("Only %d messages of each large table were searched, and as many from the end of the outbox and the schedule; "+
		"`postroom trace` searches all.", maxScanned))
}

// The states of a [Sighting] that no case has.
const (
	enqueued  = "enqueued"
	scheduled = "scheduled"
	imported  = "imported"
	unseen    = "unseen"
)

// gather adds cases to the story, and follows their messages.
func (t *tracer) gather(tx *session.Tx, selections ...cases.Selection) error {
	for _, q := range selections {
		// A key's messages are the first in no index, so any of them will do.
		rows, err := q.Some(tx, maxShown+t.extra)
		if err != nil {
			return err
		}
		isMessage := q.Kind == state.KindParked || q.Kind == state.KindHeld
		for _, r := range rows {
			if isMessage {
				t.follow(r.ID)
			}
			t.follow(r.Source)
			c := caseOf(r)
			if (!isMessage || slices.Contains(t.ids, c.ID)) && !slices.ContainsFunc(t.Cases, func(seen Case) bool { return seen.Ref == c.Ref }) {
				t.rows, t.Cases = append(t.rows, r), append(t.Cases, c)
			}
		}
	}
	return nil
}

func (t *tracer) gatherMessages(tx *session.Tx, f cases.Filter) error {
	return t.gather(tx, held.All().Where(f), formerlyHeld.All().Where(f), parked.All().Where(f))
}

func (t *tracer) findByKey(tx *session.Tx) error {
	byKey := cases.Filter{Key: []byte(t.Text)}
	if t.id == "" {
		return t.gatherMessages(tx, byKey)
	}
	ids, err := inboxadmin.ClaimedTypedIDs(tx, t.id)
	if err != nil {
		return err
	}
	for _, id := range ids {
		t.follow(id)
	}
	if err := t.gatherMessages(tx, byKey); err != nil {
		return err
	}
	return t.gather(tx, operations.All().Where(cases.Filter{ID: t.id}), operations.All().Where(cases.Filter{Reference: t.id}))
}

// scanLimit is how many rows to read of a table without an index, or nil for all.
func (t *tracer) scanLimit() *int {
	if t.Thorough {
		return nil
	}
	return new(maxScanned)
}

// findEffects adds the messages that asked for the operations found so far, and all that the text and the messages led to.
func (t *tracer) findEffects(tx *session.Tx) error {
	found := newEffectSearch(tx, t.scanLimit(), maxTracedEffects)
	found.add(convert(ofKind(t.rows, state.KindOperation), onceadmin.IDOf)...)
	found.add(t.conversation...)
	sources, err := onceadmin.Sources(tx, found.certain)
	if err != nil {
		return err
	}
	for _, id := range sources {
		t.follow(id)
	}
	err = found.search(searchStart{ids: t.ids, key: []byte(t.Text), operationKey: t.id})
	if err != nil && !errors.Is(err, errTooManyEffects) {
		return err
	}
	if err != nil || len(found.certain) > maxShown {
		t.note(fmt.Sprintf("It led to more than the %d operations shown; trace one of them to go on.", maxShown))
	}
	if found.cut {
		t.noteCut()
	}
	for _, id := range found.sources {
		t.follow(id)
	}
	for _, m := range found.followUps {
		t.follow(m.ID)
	}
	if t.Unreached, _, err = found.unreached(); err != nil {
		return err
	}
	return t.gather(tx, onceadmin.Named(found.certain[:min(len(found.certain), maxShown)])...)
}

func (t *tracer) findUnpublished(tx *session.Tx) error {
	for _, table := range []struct {
		search         func(*session.Tx, relayadmin.Search) (relayadmin.Unpublished, error)
		state, summary string
	}{
		{relayadmin.Enqueued, enqueued, "enqueued, and not yet published"},
		{relayadmin.Scheduled, scheduled, "falls due"},
	} {
		found, err := table.search(tx, relayadmin.Search{IDs: t.ids, Key: []byte(t.Text), Rows: t.scanLimit()})
		if err != nil {
			return err
		}
		if found.Cut {
			t.noteCut()
		}
		for _, m := range found.Messages {
			if t.follow(m.ID); slices.Contains(t.ids, m.ID) {
				t.see(Sighting{ID: m.ID, Topic: m.Topic, Type: m.Type, Place: placeOutbox, Name: m.Topic, State: table.state, At: m.At}, table.summary)
			}
		}
	}
	return nil
}

// see adds a sighting, and its event if it has a time.
func (t *tracer) see(m Sighting, summary string) {
	t.Messages = append(t.Messages, m)
	if m.At != nil {
		t.events = append(t.events, cases.Event{At: *m.At, Place: m.Place, Name: m.Name, ID: m.ID, What: m.State, Summary: summary})
	}
}

func (t *tracer) findByID(tx *session.Tx) error {
	if len(t.ids) > 0 {
		if err := t.gatherMessages(tx, cases.Filter{IDs: t.ids}); err != nil {
			return err
		}
	}
	for _, c := range t.Cases {
		if place := map[Kind]string{KindHeld: placeRelay, KindParked: placeConsumer}[c.Kind]; place != "" {
			t.Messages = append(t.Messages, Sighting{c.ID, c.Topic, c.Type, place, c.Name, c.State, &c.Since, c.Ref})
		}
	}
	return t.gather(tx, onceadmin.ConflictsOf(ofKind(t.rows, state.KindOperation)))
}

func (t *tracer) findPublished(tx *session.Tx) error {
	published, err := relayadmin.Published(tx, t.ids)
	for _, p := range published {
		summary := fmt.Sprintf("published to partition %d", p.Partition)
		if p.Offset >= 0 {
			summary += fmt.Sprintf(" offset %d", p.Offset)
		}
		t.see(Sighting{ID: p.ID, Topic: p.Topic, Place: placeRelay, Name: p.Topic, State: string(state.Published), At: p.At}, summary)
	}
	return err
}

func (t *tracer) findClaims(tx *session.Tx) error {
	claims, err := inboxadmin.Claims(tx, t.ids)
	for _, c := range claims {
		known := slices.ContainsFunc(t.events, func(e cases.Event) bool { return e.ID == c.ID && e.What == enqueued }) ||
			slices.ContainsFunc(t.Cases, func(seen Case) bool { return seen.ID == c.ID && seen.Kind == KindHeld })
		if c.MessageTime != nil && !c.Imported && !known {
			t.events = append(t.events, cases.Event{At: *c.MessageTime, Place: placeOutbox, Name: c.Topic, ID: c.ID,
				What: enqueued, Summary: "enqueued, by the message's own time"})
		}
		m := Sighting{ID: c.ID, Topic: c.Topic, Type: c.Type, Place: placeConsumer, Name: c.Consumer, State: string(state.Applied), At: c.HandledAt}
		if c.Imported {
			m.State = imported
		}
		switch {
		case c.Parked: // its case tells
		case c.ReplayID > 0:
			t.see(m, fmt.Sprintf("applied by replay %d", c.ReplayID))
		default:
			t.see(m, m.State)
		}
	}
	return err
}

// findUnseen adds the consumers that handle such messages and have no record of these.
func (t *tracer) findUnseen(tx *session.Tx) error {
	routes, err := inboxadmin.Routes(tx, convert(t.Messages, func(m Sighting) string { return m.Topic }))
	for _, m := range slices.Clone(t.Messages) {
		for _, r := range routes {
			if r.Topic == m.Topic && (r.Type == m.Type || r.Type == "*") && !slices.ContainsFunc(t.Messages, func(seen Sighting) bool {
				return seen.ID == m.ID && seen.Place == placeConsumer && seen.Name == r.Consumer
			}) {
				t.see(Sighting{ID: m.ID, Topic: m.Topic, Type: m.Type, Place: placeConsumer, Name: r.Consumer, State: unseen}, "")
			}
		}
	}
	return err
}

// finish reads the timeline, and sorts the sightings by message and place.
func (t *tracer) finish(tx *session.Tx) error {
	keys := convert(ofKind(t.rows, state.KindOperation), func(r cases.Row) string { return r.ID })
	decisions, err := audit.SubjectEvents(tx, slices.Concat(t.ids, keys))
	if err != nil {
		return err
	}
	events, err := timeline(tx, t.rows, append(decisions, t.events...))
	if err != nil {
		return err
	}
	t.Timeline = events
	places := []string{placeOutbox, placeRelay, placeConsumer}
	slices.SortStableFunc(t.Messages, func(a, b Sighting) int {
		if a.ID != b.ID {
			return slices.Index(t.ids, a.ID) - slices.Index(t.ids, b.ID)
		}
		return slices.Index(places, a.Place) - slices.Index(places, b.Place)
	})
	return nil
}

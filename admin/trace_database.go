package admin

import (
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

// maxClaims is how many claims are searched by key, and maxClaimsThorough how many in a thorough search.
const maxClaims, maxClaimsThorough = 100_000, 2_000_000

// A tracer searches one snapshot of one database, for the text and for the leads that it was given.
type tracer struct {
	Story
	Search
	leads
	admin *Admin
	// id is the text, if that can be an id.
	id   string
	rows []cases.Row // those of Cases
	// events are those that no case has.
	events []cases.Event
	// conversation has the operations of the conversations in asked, and extra counts their messages.
	conversation []onceadmin.ID
	asked        map[string]bool
	extra        int
	// keyed is whether the claims have been searched by key, and keysCutAt how far back, if not all were.
	keyed     bool
	keysCutAt *time.Time
	// candidates are the claims that only a short hash ties to the key, and claims those of the story's messages.
	candidates, claims []inboxadmin.Claim
	// lookedUp has the messages of which the answer tells.
	lookedUp map[string]bool

	surroundings
}

func (t *tracer) search(tx *session.Tx) error {
	if t.asked = map[string]bool{}; isText(t.Text) {
		t.id = t.Text
	}
	return each(tx, t.readSurroundings, t.findByKey, t.findCandidates, t.findConsequences, t.findUnpublished, t.findByID, t.findPublished, t.findClaims, t.finish)
}

func (t *tracer) follow(ids ...string) {
	for _, id := range ids {
		t.add(id, maxTraced+t.extra)
	}
}

// noteCut says that a table had more rows than were read. The searches by key and by cause share the note, as they share the remedy.
func (t *tracer) noteCut() {
	t.note(fmt.Sprintf("Only %d messages of each large table were searched, and as many from the end of the outbox and the schedule; "+
		"`postroom trace ID-or-KEY` searches all.", maxScanned))
}

// gather adds cases to the story. It follows the messages among them, unless they were only mentioned.
func (t *tracer) gather(tx *session.Tx, follow bool, selections ...cases.Selection) error {
	for _, q := range selections {
		// A key's messages are the first in no index, so any of them will do.
		rows, err := q.Some(tx, maxShown+len(t.ids)+len(t.mentioned))
		if err != nil {
			return err
		}
		for _, r := range rows {
			if follow && (q.Kind == state.KindParked || q.Kind == state.KindHeld) {
				if t.follow(r.ID); !slices.Contains(t.ids, r.ID) {
					continue
				}
			}
			if follow {
				t.follow(r.Source)
			}
			t.mention(r.Source)
			if c := caseOf(r); !slices.ContainsFunc(t.Cases, func(seen Case) bool { return seen.Ref == c.Ref }) {
				t.rows, t.Cases = append(t.rows, r), append(t.Cases, c)
			}
		}
	}
	return nil
}

func (t *tracer) gatherMessages(tx *session.Tx, f cases.Filter) error {
	return t.gather(tx, f.Key != nil, held.All().Where(f), formerlyHeld.All().Where(f), parked.All().Where(f))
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
	t.follow(ids...)
	if err := t.gatherMessages(tx, byKey); err != nil {
		return err
	}
	return t.gather(tx, true, operations.All().Where(cases.Filter{ID: t.id}), operations.All().Where(cases.Filter{Reference: t.id}))
}

// findCandidates takes the text for the key of applied messages, of which a claim keeps only a short hash. Among 100,000 claims
// one search in 170 meets another key's, so a candidate joins the story only when its record or its effects show the key.
func (t *tracer) findCandidates(tx *session.Tx) error {
	if t.keyed {
		return nil
	}
	if own, err := inboxadmin.Claims(tx, []string{t.id}); err != nil || len(own) > 0 {
		return err // it is an id
	}
	claims := maxClaims
	if t.Thorough {
		claims = maxClaimsThorough
	}
	scopes, err := inboxadmin.RecentKeyMatches(tx, []byte(t.Text), claims, maxTraced+1)
	if err != nil {
		return err
	}
	var ids []string
	for _, s := range scopes {
		if s.CutAt != nil && (t.keysCutAt == nil || s.CutAt.After(*t.keysCutAt)) {
			t.keysCutAt = s.CutAt
		}
		ids = append(ids, slices.DeleteFunc(s.IDs, func(id string) bool { return slices.Contains(ids, id) })...)
	}
	if len(ids) > maxTraced {
		ids = ids[:maxTraced]
		t.note(moreMessages)
	}
	found, err := inboxadmin.Claims(tx, ids)
	t.candidates = slices.DeleteFunc(found, func(c inboxadmin.Claim) bool { return c.Parked }) // its row has the key itself
	return err
}

// scanLimit is how many rows to read of a table without an index, or nil for all.
func (t *tracer) scanLimit() *int {
	if t.Thorough {
		return nil
	}
	return new(maxScanned)
}

// findConsequences adds the messages that asked for the operations found so far, and all that the text and the messages led to.
// Causes lead to stored follow-ups and to operations, and conversations to the follow-ups that have been applied.
func (t *tracer) findConsequences(tx *session.Tx) error {
	own := convert(ofKind(t.rows, state.KindOperation), onceadmin.IDOf)
	for pass := range maxRounds {
		if grew, err := t.findConversations(tx); err != nil || pass > 0 && !grew {
			return err
		}
		if err := t.findEffects(tx, own); err != nil {
			return err
		}
	}
	t.note(goesOn)
	return nil
}

func (t *tracer) findEffects(tx *session.Tx, own []onceadmin.ID) error {
	found := newEffectSearch(tx, t.scanLimit(), maxTracedEffects)
	found.add(own...)
	sources, err := onceadmin.Sources(tx, found.certain)
	if err != nil {
		return err
	}
	t.follow(sources...)
	found.add(t.conversation...)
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
	t.follow(found.sources...)
	for _, m := range found.followUps {
		t.follow(m.ID)
	}
	if t.Unreached, _, err = found.unreached(); err != nil {
		return err
	}
	return t.gather(tx, false, onceadmin.Named(found.certain[:min(len(found.certain), maxShown)])...)
}

func (t *tracer) findUnpublished(tx *session.Tx) error {
	for _, table := range []struct {
		search  func(*session.Tx, relayadmin.Search) (relayadmin.Unpublished, error)
		state   state.State
		summary string
	}{
		{relayadmin.Enqueued, state.Enqueued, "enqueued, and not yet published"},
		{relayadmin.Scheduled, state.Scheduled, "falls due"},
	} {
		known := t.all()
		found, err := table.search(tx, relayadmin.Search{IDs: known, Key: []byte(t.Text), Text: t.id, Rows: t.scanLimit()})
		if err != nil {
			return err
		}
		if found.Cut {
			t.noteCut()
		}
		for _, m := range found.Messages {
			if !slices.Contains(known, m.ID) {
				if t.follow(m.ID); !slices.Contains(t.ids, m.ID) {
					continue
				}
			}
			s := Sighting{ID: m.ID, Topic: m.Topic, Type: m.Type, Place: placeOutbox, Name: m.Topic, State: string(table.state), At: m.At}
			t.see(t.explainUnpublished(s), table.summary)
		}
	}
	return nil
}

// see adds a sighting, and its event unless that has no words.
func (t *tracer) see(m Sighting, event string) {
	m.Database = t.Database
	t.Messages = append(t.Messages, m)
	if m.At != nil && event != "" {
		t.events = append(t.events, cases.Event{At: *m.At, Place: m.Place, Name: m.Name, ID: m.ID, What: m.State, Summary: event})
	}
}

func (t *tracer) findByID(tx *session.Tx) error {
	if ids := t.all(); len(ids) > 0 {
		if err := t.gatherMessages(tx, cases.Filter{IDs: ids}); err != nil {
			return err
		}
	}
	standings, err := inboxadmin.Standings(tx, cases.Numbers(ofKind(t.rows, state.KindParked)))
	if err != nil {
		return err
	}
	for i, c := range t.Cases {
		switch c.Kind {
		case KindHeld:
			t.see(explainHeld(c), "")
		case KindParked:
			at := slices.IndexFunc(standings, func(s inboxadmin.Standing) bool { return s.Number == t.rows[i].Ref.Number() })
			t.see(t.explainParked(c, standings[at]), "")
		}
	}
	return t.gather(tx, false, onceadmin.ConflictsOf(ofKind(t.rows, state.KindOperation)))
}

func (t *tracer) findPublished(tx *session.Tx) error {
	published, err := relayadmin.Published(tx, t.all())
	for _, p := range published {
		at := &Location{p.Partition, p.Offset}
		t.see(Sighting{
			ID: p.ID, Topic: p.Topic, Place: placeRelay, Name: p.Topic, State: string(state.Published), At: p.At,
			Summary: "Kafka acknowledged it at " + at.String() + ".", Location: at,
		}, "published to "+at.String())
	}
	return err
}

func (t *tracer) findClaims(tx *session.Tx) (err error) {
	t.claims, err = inboxadmin.Claims(tx, t.all())
	for _, c := range t.claims {
		known := slices.ContainsFunc(t.events, func(e cases.Event) bool { return e.ID == c.ID && e.What == state.Enqueued }) ||
			slices.ContainsFunc(t.Cases, func(seen Case) bool { return seen.ID == c.ID && seen.Kind == KindHeld })
		if c.MessageTime != nil && !c.Imported && !known {
			t.events = append(t.events, cases.Event(enqueuedByItsOwnTime(c.ID, c.Topic, *c.MessageTime)))
		}
		m := Sighting{ID: c.ID, Topic: c.Topic, Type: c.Type, Place: placeConsumer, Name: c.Consumer, State: string(state.Applied), At: c.HandledAt}
		switch {
		case c.Parked: // its case tells
		case c.Imported:
			m.State, m.Summary = state.Imported, "Its id was imported as handled already."
			t.see(m, m.State)
		case c.ReplayID > 0:
			m.Summary = fmt.Sprintf("Replay %d applied it.", c.ReplayID)
			t.see(m, fmt.Sprintf("applied by replay %d", c.ReplayID))
		case slices.ContainsFunc(t.Cases, func(seen Case) bool { return seen.sharesItsID() && seen.ID == c.ID && seen.Name == c.Consumer }):
			m.Summary = "It applied the first message that had this id. The second is another."
			t.see(m, m.State)
		default:
			m.Summary = "Its handler's transaction committed."
			t.see(m, m.State)
		}
	}
	return err
}

// sharesItsID reports whether it is a message whose id another had first.
func (c Case) sharesItsID() bool {
	return c.Kind == KindParked && c.Reason == string(state.DeadConflict)
}

func enqueuedByItsOwnTime(id, topic string, at time.Time) Event {
	return Event{At: at, Place: placeOutbox, Name: topic, ID: id, What: state.Enqueued, Summary: "enqueued, by the message's own time"}
}

// finish reads the timeline.
func (t *tracer) finish(tx *session.Tx) error {
	t.lookedUp = setOf(t.all())
	keys := convert(ofKind(t.rows, state.KindOperation), func(r cases.Row) string { return r.ID })
	decisions, err := audit.SubjectEvents(tx, slices.Concat(t.all(), keys))
	if err == nil {
		t.Timeline, err = timeline(tx, t.rows, append(decisions, t.events...))
	}
	return err
}

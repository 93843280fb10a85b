package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lib/pq"

	oncestore "github.com/postroom/postroom/internal/store/once"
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
	// Text is a message id, a message's key, an operation's key or a target's reference. It need not be UTF-8.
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
// follow-up messages that it led to. It follows up to 50 messages.
//
// A message that went through without trouble leaves only its id. So a key finds it only if the id is
// its type, a colon and the key, as generated publishers make it, or if it asked for an operation.
func (a *Admin) Trace(ctx context.Context, search Search) (Story, error) {
	t := tracer{Story: Story{Database: a.name, Messages: []Sighting{}, Cases: []Case{}, Timeline: []Event{}, Unreached: []Unreached{}, Notes: []string{}}, Search: search}
	if search.Text == "" {
		return t.Story, invalidf("give a message id, a key or a reference to trace")
	}
	if isText(search.Text) {
		t.id, t.ids = search.Text, pq.StringArray{search.Text}
	}
	err := a.read(ctx, "trace", func(s *session) error {
		return each(s, t.byKey, t.effects, t.unpublished, t.byID, t.sent, t.claims, t.history)
	})
	return t.Story, err
}

type tracer struct {
	Story
	Search
	id     string         // the text, if it can be an id
	ids    pq.StringArray // the messages to follow
	events []Event
}

func (t *tracer) follow(id string) {
	switch {
	case id == "" || slices.Contains(t.ids, id):
	case len(t.ids) > maxTraced:
		t.note(fmt.Sprintf("More messages match than the %d shown; list them by key.", maxTraced))
	default:
		t.ids = append(t.ids, id)
	}
}

func (t *tracer) note(text string) {
	if !slices.Contains(t.Notes, text) {
		t.Notes = append(t.Notes, text)
	}
}

func (t *tracer) gather(s *session, selections ...*selection) error {
	for _, q := range selections {
		// A key's messages are the first in no index, so any of them will do.
		rows, err := all[caseRow](s, fmt.Sprintf("SELECT %s FROM (SELECT c.*%s LIMIT %d) c ORDER BY %s", q.columns(""), q.sql(), maxShown, q.order()), q.args...)
		if err != nil {
			return err
		}
		for _, r := range rows {
			c := q.finish(r)
			isMessage := c.Kind == KindParked || c.Kind == KindHeld
			if isMessage {
				t.follow(c.ID)
			}
			t.follow(c.Source)
			if (!isMessage || slices.Contains(t.ids, c.ID)) && !slices.ContainsFunc(t.Cases, func(seen Case) bool { return seen.Ref == c.Ref }) {
				t.Cases = append(t.Cases, c)
			}
		}
	}
	return nil
}

const businessIDsSQL = `
SELECT id FROM (SELECT DISTINCT type || ':' || $1 AS id FROM postroom.inbox_scope LIMIT 2000) t
WHERE EXISTS (SELECT FROM postroom.inbox i WHERE i.id = convert_to(t.id, 'UTF8') OFFSET 0) ORDER BY id`

func (t *tracer) byKey(s *session) error {
	var selections []*selection
	for _, table := range []*table{heldTable, formerlyHeldTable, parkedTable} {
		selections = append(selections, table.where(fmt.Sprintf(table.keyIs, "%[1]s::bytea"), []byte(t.Text)))
	}
	if t.id != "" {
		selections = append(selections, operationTable.where("c.key = %s", t.id), operationTable.where("c.reference = %s AND c.reference <> ''", t.id))
		ids, err := all[string](s, businessIDsSQL, t.id)
		if err != nil {
			return err
		}
		for _, id := range ids {
			t.follow(id)
		}
	}
	return t.gather(s, selections...)
}

// rows is how many rows to read of a table without an index, or nil for all.
func (t *tracer) rows() *int {
	if t.Thorough {
		return nil
	}
	return new(maxScanned)
}

// effects adds the messages that asked for the operations found so far, and all that the text and the messages led to.
func (t *tracer) effects(s *session) error {
	found := newEffects(s, t.rows(), maxTracedEffects)
	for _, c := range t.Cases {
		if c.Kind == KindOperation {
			found.add(oncestore.ID{Name: c.Name, Key: c.ID})
		}
	}
	sources, err := found.once.Sources(s.ctx, s.tx, found.certain)
	if err != nil {
		return err
	}
	for _, id := range sources {
		t.follow(id)
	}
	err = found.search(lead{ids: t.ids, key: []byte(t.Text), operationKey: t.id})
	if err != nil && !errors.Is(err, errTooManyEffects) {
		return err
	}
	if err != nil || len(found.certain) > maxShown {
		t.note(fmt.Sprintf("It led to more than the %d operations shown; trace one of them to go on.", maxShown))
	}
	if found.cut {
		t.note(fmt.Sprintf("Follow-ups were sought in only %d messages of each table; `postroom trace` searches all.", maxScanned))
	}
	for _, id := range found.sources {
		t.follow(id)
	}
	for _, m := range found.followUps {
		t.follow(m.id)
	}
	if t.Unreached, _, err = found.unreached(); err != nil {
		return err
	}
	return t.gather(s, selectionsOf(found.certain[:min(len(found.certain), maxShown)], true)...)
}

func (t *tracer) byID(s *session) error {
	err := t.gather(s, heldTable.where("c.message_id = ANY (%s)", t.ids), formerlyHeldTable.where("c.message_id = ANY (%s)", t.ids),
		parkedTable.where("c.message_id = ANY (%s)", t.ids))
	if err != nil {
		return err
	}
	for _, c := range t.Cases {
		if place := map[Kind]string{KindHeld: "relay", KindParked: "consumer"}[c.Kind]; place != "" {
			t.Messages = append(t.Messages, Sighting{c.ID, c.Topic, c.Type, place, c.Name, c.State, &c.Since, c.Ref})
		}
	}
	names, keys := t.operations()
	return t.gather(s, conflictTable.where(`c.id = ANY (ARRAY(SELECT x.id FROM unnest(%s::text[], %s::text[]) o (name, key),
    LATERAL (SELECT id FROM postroom.operation_conflict x WHERE x.name = o.name AND x.key = o.key LIMIT 20) x))`, names, keys))
}

func (t *tracer) operations() (names, keys pq.StringArray) {
	for _, c := range t.Cases {
		if c.Kind == KindOperation {
			names, keys = append(names, c.Name), append(keys, c.ID)
		}
	}
	return names, keys
}

// $3 is how many rows to read from each end, or NULL for all.
const unpublishedSQL = `
WITH head AS MATERIALIZED (
    SELECT count(*) AS n, array_agg(place) FILTER (WHERE hit) AS hits FROM (
        SELECT ctid AS place, message_id = ANY ($1) OR key = $2 AS hit FROM postroom.%[1]s ORDER BY %[2]s LIMIT $3) r
), tail AS (
    SELECT array_agg(place) FILTER (WHERE hit) AS hits FROM (
        SELECT ctid AS place, message_id = ANY ($1) OR key = $2 AS hit FROM postroom.%[1]s ORDER BY %[3]s
        LIMIT (SELECT CASE WHEN n = $3 THEN n ELSE 0 END FROM head)) r)
SELECT (SELECT n = $3 FROM head) IS TRUE AS cut, coalesce(m.id, '') AS id, coalesce(m.topic, '') AS topic, coalesce(m.type, '') AS type, m.at
FROM (SELECT) one LEFT JOIN (
    SELECT message_id AS id, topic, type, %[4]s AS at FROM postroom.%[1]s
    WHERE ctid = ANY (ARRAY(SELECT unnest(head.hits[:51] || tail.hits[:51]) FROM head, tail)) ORDER BY %[2]s) m ON true`

func (t *tracer) unpublished(s *session) error {
	for _, source := range []struct{ table, order, backwards, at, state string }{
		{"outbox", "seq", "seq DESC", "enqueued_at", "enqueued"},
		{"scheduled", "deliver_at, seq", "deliver_at DESC, seq DESC", "deliver_at", "scheduled"},
	} {
		rows, err := all[struct {
			Sighting
			Cut bool
		}](s, fmt.Sprintf(unpublishedSQL, source.table, source.order, source.backwards, source.at), t.ids, []byte(t.Text), t.rows())
		if err != nil {
			return err
		}
		for _, r := range rows {
			if r.Cut {
				t.note(fmt.Sprintf("Only the first and last %d %s messages were searched; `postroom trace` searches all.", maxScanned, source.state))
			}
			if t.follow(r.ID); r.ID == "" || !slices.Contains(t.ids, r.ID) {
				continue
			}
			r.Place, r.Name, r.State = "outbox", r.Topic, source.state
			summary := map[string]string{"enqueued": "enqueued, and not yet published", "scheduled": "falls due"}[r.State]
			t.see(r.Sighting, summary)
		}
	}
	return nil
}

func (t *tracer) see(m Sighting, summary string) {
	t.Messages = append(t.Messages, m)
	if m.At != nil {
		t.events = append(t.events, Event{At: *m.At, Place: m.Place, Name: m.Name, ID: m.ID, What: m.State, Summary: summary})
	}
}

const sentSQL = `
SELECT message_id AS id, topic, 'relay' AS place, topic AS name, 'published' AS state, sent_at AS at,
    format('published to partition %s', partition) || CASE WHEN "offset" >= 0 THEN ' offset ' || "offset" ELSE '' END AS summary
FROM postroom.sent WHERE message_id = ANY ($1) LIMIT 200`

func (t *tracer) sent(s *session) error {
	rows, err := all[struct {
		Sighting
		Summary string
	}](s, sentSQL, t.ids)
	for _, r := range rows {
		t.see(r.Sighting, r.Summary)
	}
	return err
}

var claimsSQL = `
SELECT m.id, s.topic, s.type, 'consumer' AS place, c.name, i.handled_at AS at, ` + inRange("i.message_time") + ` AS enqueued,
    CASE WHEN i.digest IS NULL THEN 'imported' ELSE 'applied' END AS state, i.replay_id AS replay,
    EXISTS (SELECT FROM postroom.parked p WHERE p.message_id = m.id AND p.consumer = c.name AND p.digest = i.digest
            AND p.scope_id = i.scope_id AND p.fingerprint IS NOT DISTINCT FROM i.fingerprint AND p.replay_id = i.replay_id OFFSET 0) AS parked
FROM unnest($1::text[]) WITH ORDINALITY m (id, n),
    LATERAL (SELECT * FROM postroom.inbox i WHERE i.id = postroom.inbox_pack(m.id) OFFSET 0) i,
    LATERAL (SELECT name FROM postroom.consumer WHERE id = i.consumer_id OFFSET 0) c,
    LATERAL (SELECT topic, type FROM postroom.inbox_scope WHERE id = i.scope_id OFFSET 0) s
ORDER BY m.n, c.name`

const takersSQL = `
SELECT c.name, s.topic, s.type FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id
WHERE s.topic = ANY ($1) AND s.topic <> '' ORDER BY c.name`

func (t *tracer) claims(s *session) error {
	rows, err := all[struct {
		Sighting
		Enqueued *time.Time
		Replay   int
		Parked   bool
	}](s, claimsSQL, t.ids)
	if err != nil {
		return err
	}
	for _, r := range rows {
		known := slices.ContainsFunc(t.events, func(e Event) bool { return e.ID == r.ID && e.What == "enqueued" }) ||
			slices.ContainsFunc(t.Cases, func(c Case) bool { return c.ID == r.ID && c.Kind == KindHeld })
		if r.Enqueued != nil && r.State != "imported" && !known {
			t.events = append(t.events, Event{At: *r.Enqueued, Place: "outbox", Name: r.Topic, ID: r.ID, What: "enqueued", Summary: "enqueued, by the message's own time"})
		}
		switch {
		case r.Parked: // its case tells
		case r.Replay > 0:
			t.see(r.Sighting, fmt.Sprintf("applied by replay %d", r.Replay))
		default:
			t.see(r.Sighting, r.State)
		}
	}
	var topics pq.StringArray
	for _, m := range t.Messages {
		topics = append(topics, m.Topic)
	}
	takers, err := all[Sighting](s, takersSQL, topics)
	for _, m := range slices.Clone(t.Messages) {
		for _, c := range takers {
			if c.Topic == m.Topic && (c.Type == m.Type || c.Type == "*") && !slices.ContainsFunc(t.Messages, func(seen Sighting) bool {
				return seen.ID == m.ID && seen.Place == "consumer" && seen.Name == c.Name
			}) {
				t.see(Sighting{ID: m.ID, Topic: m.Topic, Type: m.Type, Place: "consumer", Name: c.Name, State: "unseen"}, "")
			}
		}
	}
	return err
}

func (t *tracer) history(s *session) error {
	_, keys := t.operations()
	events, err := timeline(s, t.Cases, `subject = ANY ($1) AND subject <> ''`, slices.Concat(t.ids, keys))
	if err != nil {
		return err
	}
	t.Timeline = latest(append(events, t.events...))
	places := []string{"outbox", "relay", "consumer"}
	slices.SortStableFunc(t.Messages, func(a, b Sighting) int {
		if a.ID != b.ID {
			return slices.Index(t.ids, a.ID) - slices.Index(t.ids, b.ID)
		}
		return slices.Index(places, a.Place) - slices.Index(places, b.Place)
	})
	return nil
}

package relayadmin

import (
	"math"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/session"
)

// Content is the rest of a message that is or was held. admin.Message describes most of the fields.
type Content struct {
	Time                             *time.Time
	Key, Payload, Original           []byte
	PayloadKept, Corrected, HoldsKey bool
	// Headers is JSON, which need not be an object of strings.
	Headers string
	// Gate and Slot identify its queue within the topic. Gate is empty once it has left that.
	Gate string
	Slot int64
}

const contentSQL = `
WITH m AS (
    SELECT enqueued_at, key, headers, payload, true AS kept, gate, slot, 0 AS place FROM postroom.held WHERE ` + relaystore.ByID + `
    UNION ALL
    (SELECT enqueued_at, key, headers, CASE action WHEN 'discarded' THEN payload END, action = 'discarded' AND NOT erased, '', 0, 1
     FROM postroom.held_original WHERE held_id = ($1::bigint[])[1] AND message_id = $2 ORDER BY id DESC LIMIT 1)
), first AS (
    SELECT payload FROM postroom.held_original WHERE held_id = ($1::bigint[])[1] AND message_id = $2 AND action = 'corrected' ORDER BY id LIMIT 1)
SELECT enqueued_at AS time, key, payload, kept AS payload_kept,
    EXISTS (SELECT FROM first) AS corrected, (SELECT payload FROM first) AS original, place = 0 AND key IS NOT NULL AS holds_key,
    coalesce(headers::text, '{}') AS headers, gate, slot
FROM m ORDER BY place LIMIT 1`

// ReadContent reads a message that is or was held.
func ReadContent(tx *session.Tx, m cases.Row) (Content, error) {
	return session.One[Content](tx, contentSQL, pq.Int64Array{m.Ref.Number()}, m.ID)
}

// This has the order of an index that the primary key cannot stand in for.
const queueSQL = heldSQL + `
WHERE (topic, gate, slot, h.id) > ($1, $2, $3::bigint, $4::bigint) AND (topic, gate, slot, h.id) < ($1, $2, $3::bigint, $5::bigint)
ORDER BY h.topic, gate, slot, h.id`

// FirstOfKey returns the first message of m's key, if m waits for that.
func FirstOfKey(tx *session.Tx, m cases.Row, c Content) ([]cases.Row, error) {
	if c.Gate != "key" {
		return nil, nil
	}
	return cases.Few(state.KindHeld, queueSQL, m.Topic, c.Gate, c.Slot, 0, m.Ref.Number()).AsOrdered(tx, 1)
}

// Behind returns the messages that come after m in its queue.
func Behind(tx *session.Tx, m cases.Row, c Content) (cases.Waiters, error) {
	if c.Gate == "" {
		return cases.Waiters{}, nil
	}
	return cases.Few(state.KindHeld, queueSQL, m.Topic, c.Gate, c.Slot, m.Ref.Number(), int64(math.MaxInt64)).Waiters(tx)
}

const eventsSQL = `
SELECT at, 'relay' AS place, topic AS name, message_id AS id, 'held:' || held_id AS ref, what, summary, code, error, step FROM (
    SELECT c.topic, c.message_id, c.id AS held_id, e.* FROM postroom.held c, LATERAL (VALUES
        (c.enqueued_at, 'enqueued', 'enqueued', '', '', 0),
        (c.held_at, CASE WHEN c.refused THEN 'refused' ELSE 'held' END,
         CASE WHEN c.refused THEN 'refused by Kafka' ELSE 'held' END, c.reason, coalesce(c.error, ''), 1)
    ) e (at, what, summary, code, error, step) WHERE c.` + relaystore.ByID + `
    UNION
    SELECT o.topic, o.message_id, o.held_id, o.enqueued_at, 'enqueued', 'enqueued', '', '', 0
    FROM postroom.held_original o WHERE o.held_id = ANY ($1::bigint[])) e`

// Events returns the history of held messages.
func Events(tx *session.Tx, held []cases.Row) ([]cases.Event, error) {
	return cases.LatestEvents(tx, eventsSQL, pq.Int64Array(cases.Numbers(held)))
}

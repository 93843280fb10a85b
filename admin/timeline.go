package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/lib/pq"
)

// An Event is one step in the history of a message or an operation.
type Event struct {
	At time.Time `json:"at"`
	// Place is outbox, relay, consumer, operation or person. Name is the topic, consumer or operation.
	Place string `json:"place"`
	Name  string `json:"name"`
	// ID is the message id or the operation's key, and Ref its case, if it has one.
	ID  string `json:"id"`
	Ref string `json:"ref"`
	// What is a short code: enqueued, scheduled, published, held, refused, parked, failed, dead, applied,
	// discarded or conflict; an operation's new state, or note; or a person's [Action].
	What string `json:"what"`
	// Summary says it in words, without users' content.
	Summary string `json:"summary"`
	// Attempt counts from 1, and is 0 where there is none.
	Attempt int `json:"attempt"`
	// WaitSeconds is the wait that was chosen before the next attempt.
	WaitSeconds float64 `json:"wait_seconds"`
	// Error is the error or the response.
	Error string `json:"error"`
	// Who is the person or the process, and Why the person's reason.
	Who     string `json:"who"`
	Why     string `json:"why"`
	TraceID string `json:"trace_id"`
}

const maxEvents = 200

const parkedEventsSQL = `
SELECT e.*, 'consumer' AS place, c.consumer AS name, c.message_id AS id, 'parked:' || c.id AS ref
FROM postroom.parked c, LATERAL (
    SELECT a.at, 'failed' AS what, a.attempt, coalesce(extract(epoch FROM a.wait), 0)::float8 AS wait_seconds, a.error, a.trace_id,
        format('attempt %s failed', a.attempt) || CASE WHEN a.code <> '' THEN ' (' || a.code || ')' ELSE '' END AS summary, 1 AS step
    FROM postroom.parked_attempt a WHERE a.parked_id = c.id
    UNION ALL
    SELECT c.parked_at, 'parked', 0, 0, '', c.trace_id,
        CASE WHEN c.partition < 0 THEN 'parked' ELSE format('parked, from %s partition %s offset %s', c.topic, c.partition, c.record_offset) END, 2
    UNION ALL
    SELECT c.dead_at, 'dead', 0, 0, '', '', format('became a dead letter (%s)', c.reason), 3 WHERE c.dead_at IS NOT NULL
    UNION ALL
    SELECT c.closed_at, c.state, 0, 0, '', '', c.state, 4 WHERE c.closed_at IS NOT NULL) e
WHERE c.id = ANY ($1::bigint[])`

const heldEventsSQL = `
SELECT at, 'relay' AS place, topic AS name, message_id AS id, 'held:' || held_id AS ref, what, summary, error, step FROM (
    SELECT c.topic, c.message_id, c.id AS held_id, e.* FROM postroom.held c, LATERAL (VALUES
        (c.enqueued_at, 'enqueued', 'enqueued', '', 0),
        (c.held_at, CASE WHEN c.refused THEN 'refused' ELSE 'held' END,
         format(CASE WHEN c.refused THEN 'refused by Kafka (%s)' ELSE 'held (%s)' END, c.reason), coalesce(c.error, ''), 1)
    ) e (at, what, summary, error, step) WHERE c.id = ANY ($1::bigint[])
    UNION
    SELECT o.topic, o.message_id, o.held_id, o.enqueued_at, 'enqueued', 'enqueued', '', 0
    FROM postroom.held_original o WHERE o.held_id = ANY ($1::bigint[])) e`

// A person's step is left to the audit log, which has the reason.
const operationEventsSQL = `
SELECT e.at, 'operation' AS place, e.name, e.key AS id, 'operation:' || e.name || '@' || e.key AS ref,
    CASE WHEN e.from_state = e.to_state THEN 'note' ELSE e.to_state END AS what,
    concat_ws(', ', CASE WHEN e.from_state <> e.to_state THEN e.to_state END,
        CASE WHEN e.to_state = 'processing' AND e.from_state <> e.to_state THEN 'attempt ' || e.attempt END, nullif(e.cause, ''),
        'reference ' || nullif(e.reference, ''), 'reported ' || nullif(e.report, '')) || ' (' || e.actor || ')' AS summary,
    e.attempt, e.wait_ms / 1000.0::float8 AS wait_seconds, e.response AS error, e.who, e.trace_id, e.id AS step
FROM unnest($1::text[], $2::text[]) o (name, key), LATERAL (
    SELECT * FROM postroom.operation_event e WHERE e.name = o.name AND e.key = o.key ORDER BY e.name DESC, e.key DESC, e.id DESC LIMIT 200) e
WHERE e.actor <> 'operator' OR e.from_state <> e.to_state`

const auditEventsSQL = `
SELECT at, 'person' AS place, name, subject AS id, ref, action AS what, action || ' by ' || who AS summary, who, why, id AS step
FROM (SELECT * FROM postroom.audit WHERE %s OFFSET 0) a`

// timeline returns the events of cases, and the entries of the audit log that match a condition.
func timeline(s *session, cases []Case, audited string, args ...any) ([]Event, error) {
	var (
		parked, held pq.Int64Array
		names, keys  pq.StringArray
		events       = []Event{}
	)
	for _, c := range cases {
		switch c.Kind {
		case KindParked:
			parked = append(parked, mustRef(c.Ref).number(0))
		case KindHeld:
			held = append(held, mustRef(c.Ref).number(0))
		case KindOperation:
			names, keys = append(names, c.Name), append(keys, c.ID)
		case KindConflict:
			events = append(events, Event{At: c.Since, Place: "operation", Name: c.Name, ID: c.ID, Ref: c.Ref,
				What: "conflict", Summary: "the key came with another input", TraceID: c.TraceID})
		default:
			events = append(events, Event{At: c.Since, Place: "consumer", Name: c.Name, Ref: c.Ref, What: string(c.Kind), Summary: c.Error})
		}
	}
	for _, source := range []struct {
		wanted bool
		query  string
		args   []any
	}{
		{len(held) > 0, heldEventsSQL, []any{held}},
		{len(parked) > 0, parkedEventsSQL, []any{parked}},
		{len(names) > 0, operationEventsSQL, []any{names, keys}},
		{true, fmt.Sprintf(auditEventsSQL, audited), args},
	} {
		if !source.wanted {
			continue
		}
		rows, err := all[struct {
			Event
			Step int64
		}](s, fmt.Sprintf("SELECT * FROM (%s) e ORDER BY at DESC, step DESC LIMIT %d", source.query, maxEvents), source.args...)
		if err != nil {
			return nil, err
		}
		for _, r := range slices.Backward(rows) {
			events = append(events, r.Event)
		}
	}
	return latest(events), nil
}

func latest(events []Event) []Event {
	slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	return events[max(0, len(events)-maxEvents):]
}

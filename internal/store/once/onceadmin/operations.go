// Package onceadmin is what an operator reads from the tables of operations, and the cases among them.
// It is apart from once's store so that applications do not link it.
package onceadmin

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// Operations is the [cases.Source] of operations.
type Operations struct{}

const operationsSQL = `
SELECT name, key AS id, state, attention AS reason, cause, response AS error, attempts, owner, reference, source, trace_id,
    coalesce(CASE WHEN attention IS NOT NULL THEN attention_at END, changed_at) AS since,
    attention IS NOT NULL AS needs_person, state NOT IN ('succeeded', 'permanent_failed') AS open,
    state AS needs_state, coalesce(CASE WHEN attention IS NOT NULL THEN attention_at END, changed_at) AS needs_since,
    erased_at IS NOT NULL AS erased, accepted, local, in_doubt AND now() < quiet_at AS in_flight, reports AS reported, hook_due,
    greatest(revised_at, changed_at, attention_at) AS revised_at, CASE WHEN in_doubt THEN quiet_at END AS in_flight_until,
    '' AS topic, NULL::bytea AS key, '' AS type, false AS due, NULL::timestamptz AS touched_at
FROM postroom.operation o`

// All implements [cases.Source].
func (Operations) All() cases.Selection { return cases.Table(state.KindOperation, operationsSQL) }

// StampedTables implements [cases.Source].
func (Operations) StampedTables() []string { return []string{"operation"} }

// Lock implements [cases.Source].
func (s Operations) Lock(tx *session.Tx, refs []cases.Ref, change func([]cases.Ref) error) error {
	return s.All().LockRows(tx, refs, change)
}

const markOperationsSQL = `
UPDATE postroom.operation SET alerted_at = now() WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM postroom.operation WHERE attention IS NOT NULL AND alerted_at IS NULL LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED))
RETURNING 'operation:' || name || '@' || key AS ref, name, attention AS reason, coalesce(cause, '') AS cause, coalesce(owner, '') AS owner`

// MarkAlerted implements [cases.Source].
func (Operations) MarkAlerted(tx *session.Tx, limit int) ([]cases.Alerted, error) {
	return session.All[cases.Alerted](tx, markOperationsSQL, limit)
}

// ByKeys returns those operations of one name that have one of these keys.
func ByKeys(tx *session.Tx, name string, keys ...string) ([]cases.Row, error) {
	return Operations{}.All().Where(cases.Filter{Name: name, IDs: keys}).First(tx, len(keys))
}

// Content is an operation's content and timers. admin.Operation describes the fields.
type Content struct {
	Input, Result                               []byte
	Local, InDoubt                              bool
	Sent                                        int
	Consumer                                    string
	CreatedAt                                   time.Time
	NextAt, InFlightUntil, DedupUntil, Deadline *time.Time
}

// A time that someone else chose is left out if RFC 3339 cannot express it.
const contentSQL = `
SELECT input, result, local, sent, in_doubt, consumer, created_at, CASE WHEN in_doubt AND now() < quiet_at THEN quiet_at END AS in_flight_until,
    CASE WHEN next_at BETWEEN '0001-01-01Z' AND '9999-12-31Z' THEN next_at END AS next_at,
    CASE WHEN dedup_until > now() AND dedup_until <= '9999-12-31Z' THEN dedup_until END AS dedup_until,
    CASE WHEN deadline BETWEEN '0001-01-01Z' AND '9999-12-31Z' THEN deadline END AS deadline
FROM postroom.operation WHERE name = $1 AND key = $2`

// ReadContent reads an operation.
func ReadContent(tx *session.Tx, name, key string) (Content, error) {
	return session.One[Content](tx, contentSQL, name, key)
}

// A person's step is left to the audit log, which has the reason.
const eventsSQL = `
SELECT e.at, 'operation' AS place, e.name, e.key AS id, 'operation:' || e.name || '@' || e.key AS ref,
    CASE WHEN e.from_state = e.to_state THEN 'note' ELSE e.to_state END AS what,
    CASE WHEN e.from_state <> e.to_state THEN e.to_state ELSE '' END AS state, coalesce(e.cause, '') AS code,
    concat(CASE WHEN e.from_state = e.to_state THEN 'noted' WHEN e.to_state = 'processing' THEN ', attempt ' || e.attempt END,
        ', reference ' || nullif(e.reference, ''), ', reported ' || nullif(replace(e.report, '_', ' '), ''), ' (', e.actor, ')') AS summary,
    e.attempt, e.wait_ms / 1000.0::float8 AS wait_seconds, e.response AS error, e.who, e.trace_id, e.id AS step
FROM unnest($1::text[], $2::text[]) o (name, key), LATERAL (
    SELECT * FROM postroom.operation_event e WHERE e.name = o.name AND e.key = o.key ORDER BY e.name DESC, e.key DESC, e.id DESC LIMIT 200) e
WHERE e.actor <> 'operator' OR e.from_state <> e.to_state`

// Events returns the history of operations.
func Events(tx *session.Tx, operations []cases.Row) ([]cases.Event, error) {
	names, keys := rowColumns(operations)
	return cases.LatestEvents(tx, eventsSQL, names, keys)
}

func rowColumns(rows []cases.Row) (names, keys pq.StringArray) {
	for _, r := range rows {
		names, keys = append(names, r.Name), append(keys, r.ID)
	}
	return names, keys
}

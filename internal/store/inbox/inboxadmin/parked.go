// Package inboxadmin is what an operator reads from the inbox's tables, and the cases among them.
// It is apart from the inbox's store so that applications do not link it.
package inboxadmin

import (
	"slices"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/session"
)

// Parked is the [cases.Source] of parked messages.
type Parked struct{}

const parkedSQL = `
SELECT id AS number, consumer AS name, topic, message_id AS id, key, type, state, reason, cause, last_error AS error, attempts, owner, trace_id,
    CASE state WHEN 'dead' THEN dead_at ELSE coalesce(closed_at, parked_at) END AS since,
    stalls > 0 AS stalled, state = 'dead' AS needs_person, closed_at IS NULL AS open, 'dead'::text AS needs_state, dead_at AS needs_since,
    erased_at IS NOT NULL AS erased, state IN ('retrying', 'waiting') AND (due_at <= now() OR lease IS NOT NULL) AS due,
    greatest(revised_at, parked_at, dead_at) AS revised_at, touched_at, '' AS reference, '' AS source,
    false AS accepted, false AS local, false AS in_flight, false AS reported, false AS hook_due, NULL::timestamptz AS in_flight_until
FROM postroom.parked p`

// All implements [cases.Source].
func (Parked) All() cases.Selection { return cases.Table(state.KindParked, parkedSQL) }

// StampedTables implements [cases.Source].
func (Parked) StampedTables() []string { return []string{"parked"} }

// Lock implements [cases.Source]. It leaves out the messages that a handler is running.
func (Parked) Lock(tx *session.Tx, refs []cases.Ref, change func([]cases.Ref) error) error {
	return inboxstore.New(tx.Schema).WithParkedLocked(tx.Ctx, tx.SQL, cases.RefNumbers(refs), func(_, busy []int64) error {
		return change(slices.DeleteFunc(slices.Clone(refs), func(r cases.Ref) bool { return slices.Contains(busy, r.Number()) }))
	})
}

const markParkedSQL = `
UPDATE postroom.parked SET alerted_at = now() WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM postroom.parked WHERE state = 'dead' AND alerted_at IS NULL LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED))
RETURNING 'parked:' || id AS ref, consumer AS name, coalesce(reason, '') AS reason, coalesce(cause, '') AS cause, coalesce(owner, '') AS owner`

// MarkAlerted implements [cases.Source].
func (Parked) MarkAlerted(tx *session.Tx, limit int) ([]cases.Alerted, error) {
	return session.All[cases.Alerted](tx, markParkedSQL, limit)
}

const erasableSQL = `NOT erased AND (($3::bytea IS NOT NULL AND sha256(key) = sha256($3) OR $2 <> '' AND id = $2) AND ($1 = '' OR topic = $1)
    OR cardinality($5::text[]) > 0 AND id = ANY ($5) AND (topic, id) IN (SELECT * FROM unnest($4::text[], $5)))`

// Erasable selects the parked messages of s that are not erased.
func Erasable(s cases.Messages) cases.Selection {
	return cases.FewOf(state.KindParked, parkedSQL, erasableSQL, s.Args()...)
}

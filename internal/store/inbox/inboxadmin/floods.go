package inboxadmin

import (
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// Floods is the [cases.Source] of partitions that are paused by messages that are too old.
type Floods struct{}

const floodsSQL = `
SELECT consumer AS name, topic, partition, coalesce(decision, 'undecided') AS state, 'too_old' AS reason, topic AS cause, owner, since,
    format('partition %s is paused at offset %s', partition, record_offset) AS error, greatest(revised_at, since) AS revised_at,
    decision IS NULL AS needs_person, decision IS NULL AS open, 'undecided' AS needs_state, since AS needs_since,
    '' AS id, NULL::bytea AS key, '' AS type, 0 AS attempts, '' AS reference, '' AS source, '' AS trace_id, false AS erased, false AS due,
    false AS accepted, false AS local, false AS in_flight, false AS reported, false AS hook_due,
    NULL::timestamptz AS touched_at, NULL::timestamptz AS in_flight_until
FROM postroom.inbox_flood`

// All implements [cases.Source].
func (Floods) All() cases.Selection { return cases.Table(state.KindFlood, floodsSQL) }

// StampedTables implements [cases.Source].
func (Floods) StampedTables() []string { return []string{"inbox_flood", "parked"} }

// Lock implements [cases.Source].
func (s Floods) Lock(tx *session.Tx, refs []cases.Ref, change func([]cases.Ref) error) error {
	return s.All().LockRows(tx, refs, change)
}

const markFloodsSQL = `
UPDATE postroom.inbox_flood SET alerted_at = now() WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM postroom.inbox_flood WHERE decision IS NULL AND alerted_at IS NULL LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED))
RETURNING concat_ws('@', 'flood:' || consumer, topic, partition) AS ref, consumer AS name, 'too_old' AS reason, topic AS cause, coalesce(owner, '') AS owner`

// MarkAlerted implements [cases.Source].
func (Floods) MarkAlerted(tx *session.Tx, limit int) ([]cases.Alerted, error) {
	return session.All[cases.Alerted](tx, markFloodsSQL, limit)
}

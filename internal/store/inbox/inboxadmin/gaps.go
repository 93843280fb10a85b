package inboxadmin

import (
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// Gaps is the [cases.Source] of offsets that Kafka removed before a consumer read them.
type Gaps struct{}

const gapsSQL = `
SELECT consumer AS name, topic, partition, record_offset, 'lost' AS state, 'lost' AS reason, topic AS cause, owner, at AS since,
    format('%s offsets of partition %s were removed, before offset %s', lost, partition, record_offset) AS error,
    greatest(revised_at, at) AS revised_at, true AS needs_person, true AS open, 'lost' AS needs_state, at AS needs_since,
    '' AS id, NULL::bytea AS key, '' AS type, 0 AS attempts, '' AS reference, '' AS source, '' AS trace_id, false AS erased, false AS due,
    false AS accepted, false AS local, false AS in_flight, false AS reported, false AS hook_due,
    NULL::timestamptz AS touched_at, NULL::timestamptz AS in_flight_until
FROM postroom.inbox_gap`

// All implements [cases.Source].
func (Gaps) All() cases.Selection { return cases.Table(state.KindGap, gapsSQL) }

// StampedTables implements [cases.Source].
func (Gaps) StampedTables() []string { return []string{"inbox_gap"} }

// Lock implements [cases.Source].
func (s Gaps) Lock(tx *session.Tx, refs []cases.Ref, change func([]cases.Ref) error) error {
	return s.All().LockRows(tx, refs, change)
}

const markGapsSQL = `
UPDATE postroom.inbox_gap SET alerted_at = now() WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM postroom.inbox_gap WHERE alerted_at IS NULL LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED))
RETURNING concat_ws('@', 'gap:' || consumer, topic, partition, record_offset) AS ref, consumer AS name, 'lost' AS reason, topic AS cause, coalesce(owner, '') AS owner`

// MarkAlerted implements [cases.Source].
func (Gaps) MarkAlerted(tx *session.Tx, limit int) ([]cases.Alerted, error) {
	return session.All[cases.Alerted](tx, markGapsSQL, limit)
}

const dismissGapSQL = `DELETE FROM postroom.inbox_gap WHERE (consumer, topic, partition, record_offset) = ($1, $2, $3, $4)`

// DismissGap forgets a gap.
func DismissGap(tx *session.Tx, gap cases.Row) error {
	return session.Exec(tx, dismissGapSQL, gap.Name, gap.Topic, gap.Ref.Partition(), gap.Ref.Offset())
}

package inboxadmin

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// Ignored is the [cases.Source] of messages that were ignored before their handler was deployed.
type Ignored struct{}

// handlerCame is when the last route came that fits the row i, or NULL. A route that was rolled back does not count.
// The row of further types does not know them, so any route on its topic that is newer than the row may be for one.
const handlerCame = `(SELECT max(coalesce(r.revised_at, '-infinity')) FROM postroom.inbox_route r
    WHERE r.consumer = i.consumer AND r.seen_at > i.last_at - interval '1 minute'
      AND r.seen_at > (SELECT max(seen_at) FROM postroom.inbox_route WHERE consumer = i.consumer) - interval '5 minutes'
      AND CASE WHEN i.type = '*' THEN split_part(r.route, '/', 1) IN (i.topic, '') AND r.revised_at > i.first_at
          ELSE r.route IN (i.topic || '/' || i.type, i.topic || '/', '/' || i.type, '/') END)`

const ignoredSQL = `
SELECT id AS number, consumer AS name, topic, type, 'undecided' AS state, 'late_handler' AS reason, topic AS cause, owner, last_at AS since,
    format('%s %s ignored before a handler came', count, CASE count WHEN 1 THEN 'message was' ELSE 'messages were' END) AS error,
    greatest(revised_at, ` + handlerCame + `) AS revised_at, true AS needs_person, true AS open, 'undecided' AS needs_state, last_at AS needs_since,
    '' AS id, NULL::bytea AS key, 0 AS attempts, '' AS reference, '' AS source, '' AS trace_id, false AS erased, false AS due,
    false AS accepted, false AS local, false AS in_flight, false AS reported, false AS hook_due,
    NULL::timestamptz AS touched_at, NULL::timestamptz AS in_flight_until
FROM postroom.inbox_ignored i WHERE ` + handlerCame + ` IS NOT NULL`

// All implements [cases.Source].
func (Ignored) All() cases.Selection { return cases.Table(state.KindIgnored, ignoredSQL) }

// StampedTables implements [cases.Source].
func (Ignored) StampedTables() []string { return []string{"inbox_ignored", "inbox_route"} }

// Lock implements [cases.Source].
func (s Ignored) Lock(tx *session.Tx, refs []cases.Ref, change func([]cases.Ref) error) error {
	return s.All().LockRows(tx, refs, change)
}

const markIgnoredSQL = `
UPDATE postroom.inbox_ignored SET alerted_at = now() WHERE id = ANY (ARRAY(
    SELECT id FROM postroom.inbox_ignored i WHERE alerted_at IS NULL AND ` + handlerCame + ` IS NOT NULL LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED))
RETURNING 'ignored:' || id AS ref, consumer AS name, 'late_handler' AS reason, topic AS cause, owner`

// MarkAlerted implements [cases.Source].
func (Ignored) MarkAlerted(tx *session.Tx, limit int) ([]cases.Alerted, error) {
	return session.All[cases.Alerted](tx, markIgnoredSQL, limit)
}

// The replay starts with its spans, so it reads no more than the case counted.
const replayIgnoredSQL = `
WITH replay AS (
    INSERT INTO postroom.replay (consumer, topic, type, again, state)
    SELECT consumer, topic, nullif(type, '*'), false, 'running' FROM postroom.inbox_ignored WHERE id = $1 RETURNING id
), spans AS (
    INSERT INTO postroom.replay_span (replay_id, partition, from_offset, next_offset, to_offset)
    SELECT replay.id, o.key::integer, (o.value ->> 0)::bigint, (o.value ->> 0)::bigint, (o.value ->> 1)::bigint
    FROM replay, postroom.inbox_ignored i, jsonb_each(i.offsets) o WHERE i.id = $1)
SELECT id FROM replay`

// ReplayIgnored has the consumer read a case's messages again, and returns the replay's id.
func ReplayIgnored(tx *session.Tx, ignored cases.Row) (int64, error) {
	return session.One[int64](tx, replayIgnoredSQL, ignored.Ref.Number())
}

// ForgetIgnored ends a case, and returns its offsets as JSON. [NotedRanges] reads them from the audit entry.
func ForgetIgnored(tx *session.Tx, ignored cases.Row) (string, error) {
	return session.One[string](tx, `DELETE FROM postroom.inbox_ignored WHERE id = $1 RETURNING offsets::text`, ignored.Ref.Number())
}

// An IgnoredType is the messages of one type that a consumer has ignored. admin.IgnoredType describes the fields.
type IgnoredType struct {
	Consumer, Topic, Type string
	Count                 int64
	LastAt                time.Time
	Handled               bool
}

const ignoredTypesSQL = `SELECT consumer, topic, type, count, last_at, ` + handlerCame + ` IS NOT NULL AS handled
FROM postroom.inbox_ignored i ORDER BY handled DESC, consumer, topic, type LIMIT 1000`

// IgnoredTypes returns the first thousand, those that are cases first.
func IgnoredTypes(tx *session.Tx) ([]IgnoredType, error) {
	return session.All[IgnoredType](tx, ignoredTypesSQL)
}

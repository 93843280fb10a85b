package inboxadmin

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// Content is the rest of a parked message. admin.Message describes most of the fields.
type Content struct {
	Type                             string
	Partition                        int
	Offset                           int64
	Time, RecordTime, NextAt         *time.Time
	Key, Payload, Original           []byte
	Headers                          []struct{ Name, Value []byte } `db:"-"`
	PayloadKept, Corrected, HoldsKey bool
	ParkedAt                         time.Time
	// KeyQueue identifies the queue of its key.
	KeyQueue string
	// Operation and OperationKey name the operation that it waits for, if any.
	Operation, OperationKey string
}

// AsReceived returns the payload from before any correction.
func (c Content) AsReceived() []byte {
	if c.Corrected {
		return c.Original
	}
	return c.Payload
}

// A time that someone else chose is left out if RFC 3339 cannot express it.
const contentSQL = `
SELECT type, partition, record_offset AS "offset", key, payload, corrected, original_payload AS original, holds AS holds_key, parked_at,
    CASE WHEN message_time BETWEEN '0001-01-01Z' AND '9999-12-31Z' THEN message_time END AS time,
    CASE WHEN record_time BETWEEN '0001-01-01Z' AND '9999-12-31Z' THEN record_time END AS record_time,
    CASE WHEN due_at BETWEEN '0001-01-01Z' AND '9999-12-31Z' AND state IN ('retrying', 'waiting') AND lease IS NULL THEN due_at END AS next_at,
    erased_at IS NULL AND (state <> 'applied' OR corrected) AS payload_kept, coalesce(headers, '[]')::text AS stored_headers,
    lane::text AS key_queue, coalesce(operation, '') AS operation, coalesce(operation_key, '') AS operation_key
FROM postroom.parked WHERE id = $1`

// ReadContent reads a parked message.
func ReadContent(tx *session.Tx, id int64) (Content, error) {
	row, err := session.One[struct {
		Content
		StoredHeaders []byte
	}](tx, contentSQL, id)
	if err != nil {
		return Content{}, err
	}
	if err := json.Unmarshal(row.StoredHeaders, &row.Headers); err != nil {
		return Content{}, fmt.Errorf("read its headers: %w", err)
	}
	return row.Content, nil
}

// A FirstClaim is the earlier message that has the id of a conflicting one. admin.Conflict describes the fields.
type FirstClaim struct {
	FirstAt              *time.Time
	Differs, Topic, Type string
	Digest               *int64
	// Parked is its row, if it was parked too and has not been erased.
	Parked *int64
}

const firstClaimSQL = `
SELECT i.handled_at AS first_at, i.digest, s.topic, s.type, coalesce(NULLIF(postroom.inbox_difference(
        substr(s.topic, s.prefix_length + 1), i.digest, i.fingerprint, NULL, NULL,
        (SELECT substr(topic, prefix_length + 1) FROM postroom.inbox_scope WHERE id = second.scope_id),
        second.digest, second.fingerprint, NULL, NULL), 'unknown'), CASE WHEN i.digest <> second.digest THEN 'payload' ELSE 'unknown' END) AS differs,
    (SELECT p.id FROM postroom.parked p WHERE p.message_id = $2 AND p.consumer = $1 AND p.digest = i.digest AND p.scope_id = i.scope_id
        AND p.fingerprint IS NOT DISTINCT FROM i.fingerprint AND p.id <> $3 AND p.erased_at IS NULL LIMIT 1) AS parked
FROM postroom.inbox i JOIN postroom.inbox_scope s ON s.id = i.scope_id, postroom.parked second
WHERE second.id = $3 AND i.id = postroom.inbox_pack($2) AND i.consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1)`

// ReadFirstClaim returns what a parked message conflicts with, or nil if that has been purged.
func ReadFirstClaim(tx *session.Tx, second cases.Row) (*FirstClaim, error) {
	return session.Optional[FirstClaim](tx, firstClaimSQL, second.Name, second.ID, second.Ref.Number())
}

// These have the order of an index that the primary key cannot stand in for.
const (
	keyQueueSQL = parkedSQL + `
WHERE holds AND (lane, p.id) > ($1::uuid, $2::bigint) AND (lane, p.id) < ($1::uuid, $3::bigint) ORDER BY lane, p.id`

	waitingForSQL = parkedSQL + `
WHERE holds AND lane = ANY (ARRAY(
    SELECT w.lane FROM postroom.parked w WHERE w.state = 'waiting' AND w.operation = $1 AND w.operation_key = $2 LIMIT 1000))
ORDER BY lane, p.id`

	sameIDSQL = parkedSQL + ` WHERE message_id = $1 AND p.id <> $2`
)

// FirstOfKey returns the first message of a key queue, if that is before id.
func FirstOfKey(tx *session.Tx, keyQueue string, id int64) ([]cases.Row, error) {
	return cases.Few(state.KindParked, keyQueueSQL, keyQueue, 0, id).AsOrdered(tx, 1)
}

// Behind returns the messages of a key queue that come after id.
func Behind(tx *session.Tx, keyQueue string, id int64) (cases.Waiters, error) {
	return cases.Few(state.KindParked, keyQueueSQL, keyQueue, id, int64(math.MaxInt64)).Waiters(tx)
}

// WaitingFor returns the messages that wait for an operation, and the others of their keys.
func WaitingFor(tx *session.Tx, operation, key string) (cases.Waiters, error) {
	return cases.Few(state.KindParked, waitingForSQL, operation, key).Waiters(tx)
}

const failingSQL = `SELECT id FROM postroom.parked WHERE id = ANY ($1::bigint[]) AND state = 'retrying' AND attempts > forgiven`

// Failing returns those of the messages that wait for a retry after an attempt since their last redrive.
func Failing(tx *session.Tx, ids []int64) ([]int64, error) {
	return session.All[int64](tx, failingSQL, pq.Int64Array(ids))
}

// SameID returns other parked messages that have m's message id.
func SameID(tx *session.Tx, m cases.Row, limit int) ([]cases.Row, error) {
	return cases.Few(state.KindParked, sameIDSQL, m.ID, m.Ref.Number()).First(tx, limit)
}

const eventsSQL = `
SELECT e.*, 'consumer' AS place, c.consumer AS name, c.message_id AS id, 'parked:' || c.id AS ref
FROM postroom.parked c, LATERAL (
    SELECT a.at, 'failed' AS what, a.attempt, coalesce(extract(epoch FROM a.wait), 0)::float8 AS wait_seconds, a.error, a.trace_id,
        format('attempt %s failed', a.attempt) AS summary, a.code, 1 AS step
    FROM postroom.parked_attempt a WHERE a.parked_id = c.id
    UNION ALL
    SELECT c.parked_at, 'parked', 0, 0, '', c.trace_id,
        CASE WHEN c.partition < 0 THEN 'parked' ELSE format('parked, from %s partition %s offset %s', c.topic, c.partition, c.record_offset) END, '', 2
    UNION ALL
    SELECT c.dead_at, 'dead', 0, 0, '', '', 'became a dead letter', coalesce(nullif(c.reason, 'undecodable'), ''), 3 WHERE c.dead_at IS NOT NULL
    UNION ALL
    SELECT c.closed_at, c.state, 0, 0, '', '', c.state, '', 4 WHERE c.closed_at IS NOT NULL) e
WHERE c.id = ANY ($1::bigint[])`

// Events returns the history of parked messages.
func Events(tx *session.Tx, parked []cases.Row) ([]cases.Event, error) {
	return cases.LatestEvents(tx, eventsSQL, pq.Int64Array(cases.Numbers(parked)))
}

package inboxstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A Parked is a row of postroom.parked.
type Parked struct {
	ID        int64        `db:"id"`
	Consumer  string       `db:"consumer"`
	MessageID string       `db:"message_id"`
	Topic     string       `db:"topic"`
	Partition int          `db:"partition"`
	Offset    int64        `db:"record_offset"`
	Timestamp sql.NullTime `db:"record_time"`
	Replay    int32        `db:"replay_id"`
	Lane      uuid.UUID    `db:"lane"`
	State     string       `db:"state"`
	Reason    Reason       `db:"reason"`
	Attempts  int          `db:"attempts"`
	Forgiven  int          `db:"forgiven"`
	Redrives  int          `db:"redrives"`
	// Failing is how long ago it first failed since its last redrive, by the database's clock.
	Failing   time.Duration `db:"failing"`
	Operation string        `db:"operation"`
	LastError string        `db:"last_error"`
	Key       Bytes         `db:"key"`
	Headers   Headers       `db:"headers"`
	Payload   Bytes         `db:"payload"`
	// Undecoded is whether its claim has no content yet.
	Undecoded bool `db:"undecoded"`
	// Undecided is whether it has yet to prove a duplicate or a conflict. It must not be applied.
	Undecided bool `db:"undecided"`
	// Abandoned is whether [Store.Take] took it from a process that never gave it back.
	Abandoned bool `db:"abandoned"`
}

const parkedColumns = `p.id, p.consumer, p.message_id, p.topic, p.partition, p.record_offset, p.record_time, p.replay_id,
	p.lane, p.state, coalesce(p.reason, '') AS reason, p.attempts, p.forgiven, p.redrives,
	coalesce(extract(epoch FROM clock_timestamp() - p.first_failed_at) * 1e9, 0)::bigint AS failing,
	coalesce(p.operation, '') AS operation, p.last_error, p.key, p.headers, p.payload,
	coalesce(p.fingerprint << 24 = 0, false) AS undecoded, p.undecided`

// Bytes scans a bytea, keeping NULL and empty apart whatever the driver does.
type Bytes []byte

// Scan implements sql.Scanner.
func (b *Bytes) Scan(src any) error {
	switch v := src.(type) {
	case nil:
		*b = nil
	case []byte:
		*b = append([]byte{}, v...)
	case string:
		*b = append([]byte{}, v...)
	default:
		return fmt.Errorf("cannot scan %T as bytes", src)
	}
	return nil
}

// Headers scans the column of that name.
type Headers []Header

// Scan implements sql.Scanner.
func (h *Headers) Scan(src any) error {
	var b Bytes
	*h = nil
	if err := b.Scan(src); err != nil || b == nil {
		return err
	}
	return json.Unmarshal(b, (*[]Header)(h))
}

// Get returns a parked message, or sql.ErrNoRows.
func (s *Store) Get(ctx context.Context, tx *sqlx.Tx, id int64) (Parked, error) {
	return get[Parked](ctx, s, tx, `SELECT `+parkedColumns+` FROM postroom.parked p WHERE p.id = $1`, id)
}

// Open returns a consumer's parked messages that are not closed. It is for tests, and has no bound.
func (s *Store) Open(ctx context.Context, tx *sqlx.Tx, consumer string) ([]Parked, error) {
	return list[Parked](ctx, s, tx, `SELECT `+parkedColumns+` FROM postroom.parked p
		WHERE p.consumer = $1 AND p.closed_at IS NULL ORDER BY p.id`, consumer)
}

// A Taker is a process that works a consumer's parked messages. Its ID is its lease token.
type Taker struct {
	Consumer string
	ID       int64
	Routes   []string
	Lease    time.Duration
}

// A lease passes to another process only once its holder's heartbeat has stopped too. So a handler that
// outlasts the lease can still record its failure, and a dead process's retries are taken up in seconds.
// A message that only other replicas can handle is left to them, unless the taker has yet to give back its lease.
const takeSQL = `UPDATE postroom.parked p SET lease = $2, due_at = now() + $3::interval
FROM (
	SELECT d.id, coalesce(d.lease <> $2, false) AS abandoned
	FROM postroom.parked d, LATERAL (SELECT ARRAY[d.topic || '/' || d.type, d.topic || '/', '/' || d.type, '/']) AS r (routes)
	WHERE d.consumer = $1 AND d.state IN ('retrying', 'waiting') AND d.due_at <= now() AND d.id <> ALL ($5::bigint[])
	  AND NOT EXISTS (SELECT FROM postroom.consumer WHERE name = $1 AND paused_at IS NOT NULL)
	  AND (d.lease IS NULL OR d.lease = $2 OR NOT EXISTS (
		SELECT FROM postroom.inbox_worker w WHERE w.id = d.lease AND w.seen_at > now() - 3 * $3::interval))
	  AND (d.lease = $2 OR r.routes && $4::text[] OR NOT r.routes && ARRAY(` + routesSQL + `))
	ORDER BY d.due_at LIMIT $6 FOR UPDATE OF d SKIP LOCKED
) due WHERE p.id = due.id
RETURNING due.abandoned, ` + parkedColumns

// Take leases up to n messages that are due, other than those that the taker is running.
func (s *Store) Take(ctx context.Context, tx *sqlx.Tx, t Taker, running []int64, n int) ([]Parked, error) {
	return list[Parked](ctx, s, tx, takeSQL, t.Consumer, t.ID, interval(t.Lease), texts(t.Routes), numbers(running), n)
}

// texts and numbers never give NULL, as a nil slice would.
func texts(v []string) pq.StringArray { return append(pq.StringArray{}, v...) }
func numbers(v []int64) pq.Int64Array { return append(pq.Int64Array{}, v...) }

const followersSQL = `SELECT ` + parkedColumns + ` FROM (
	SELECT *, sum(coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0)) OVER (ORDER BY id) AS bytes
	FROM (SELECT * FROM postroom.parked WHERE lane = $1 AND id > $2 AND holds ORDER BY id LIMIT $3) next
) p WHERE p.bytes <= $4 ORDER BY p.id`

// Followers returns the messages right behind first, within both bounds. It locks nothing.
func (s *Store) Followers(ctx context.Context, tx *sqlx.Tx, first *Parked, n, bytes int) ([]Parked, error) {
	return list[Parked](ctx, s, tx, followersSQL, first.Lane, first.ID, n, bytes)
}

// A person's change clears the lease of a first message, and counts as a redrive of any other.
const holdSQL = `SELECT ` + pgtx.SessionExpr + `, count(*), postroom.inbox_seal($4) FROM (
	SELECT FROM postroom.parked
	WHERE id = ANY ($1::bigint[])
	  AND CASE WHEN id = ($1::bigint[])[1] THEN lease = $2 ELSE state = 'queued' AND redrives = 0 END
	  AND NOT EXISTS (SELECT FROM postroom.consumer WHERE name = $3 AND paused_at IS NOT NULL)
	FOR UPDATE) held`

// Hold seals tx and locks a leased message and some followers for as long as their handler runs.
// It returns false if any has changed since it was read, or the consumer is paused.
func (s *Store) Hold(ctx context.Context, tx *sqlx.Tx, t Taker, ids []int64, seal *Seal) (bool, error) {
	var (
		n       int
		timeout string
	)
	err := tx.QueryRowContext(ctx, s.sql(holdSQL), numbers(ids), t.ID, t.Consumer, idleMillis(seal.Idle)).Scan(&seal.Session, &n, &timeout)
	return n == len(ids), err
}

const finishSQL = `SELECT ` + parkedColumns + ` FROM postroom.inbox_finish($1, $2, $3, $4::bigint[], 'applied', $5, $6::interval) p`

// Finish closes held messages as applied. It returns the key's next message, leased, if that is due.
func (s *Store) Finish(ctx context.Context, tx *sqlx.Tx, t Taker, first *Parked, ids []int64) (*Parked, error) {
	next, err := list[Parked](ctx, s, tx, finishSQL, first.Lane, t.Consumer, first.Topic, numbers(ids), t.ID, interval(t.Lease))
	if err != nil || len(next) == 0 {
		return nil, err
	}
	return &next[0], nil
}

const forgetSQL = `DELETE FROM postroom.inbox
WHERE id = postroom.inbox_pack($2) AND consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1) AND replay_id = 0
  AND NOT EXISTS (SELECT FROM postroom.parked WHERE message_id = $2 AND consumer = $1)`

// Forget follows Finish for a message that was ignored after all, so that a replay can still apply it.
func (s *Store) Forget(ctx context.Context, tx *sqlx.Tx, p *Parked) error {
	_, err := s.exec(ctx, tx, forgetSQL, p.Consumer, p.MessageID)
	return err
}

// Release gives a leased message back, to be due after wait.
func (s *Store) Release(ctx context.Context, tx *sqlx.Tx, t Taker, id int64, wait time.Duration) error {
	_, err := s.exec(ctx, tx, `UPDATE postroom.parked SET lease = NULL, due_at = now() + $3::interval WHERE id = $1 AND lease = $2`,
		id, t.ID, interval(wait))
	return err
}

const setBackSQL = `UPDATE postroom.parked SET lease = NULL,
	state = CASE WHEN $3 <> '' THEN 'dead' WHEN $9 <> '' THEN 'waiting' ELSE 'retrying' END,
	holds = $3 = '' OR $4,
	reason = coalesce(NULLIF($3, ''), reason),
	due_at = CASE WHEN $3 = '' THEN now() + $5::interval END,
	dead_at = CASE WHEN $3 <> '' THEN now() ELSE dead_at END,
	alerted_at = CASE WHEN $3 = '' THEN alerted_at END,
	attempts = attempts + $6::boolean::integer,
	first_failed_at = coalesce(first_failed_at, CASE WHEN $6 THEN now() END),
	last_error = $7, cause = $8, operation = NULLIF($9, ''), operation_key = NULLIF($10, ''), owner = $11,
	undecided = undecided AND $3 <> 'conflict', fingerprint = coalesce(NULLIF($12::bigint, 0), fingerprint)
WHERE id = $1 AND lease = $2`

const attemptSQL = `WITH old AS (DELETE FROM postroom.parked_attempt WHERE parked_id = $1 AND attempt <= $2 - 100)
INSERT INTO postroom.parked_attempt (parked_id, attempt, wait, code, trace_id, error)
SELECT id, $2, CASE WHEN state <> 'dead' THEN $3::interval END, $4, trace_id, last_error FROM postroom.parked WHERE id = $1`

// SetBack records why a leased message was not applied. It returns false if the lease was lost.
func (s *Store) SetBack(ctx context.Context, tx *sqlx.Tx, t Taker, r Rules, p *Parked, b Setback) (bool, error) {
	b = b.storable()
	cause := Cause(b.Code, b.Error)
	if err := s.encoding.Fit(ctx, tx, &b.Error, &cause); err != nil {
		return false, err
	}
	n, err := s.exec(ctx, tx, setBackSQL, p.ID, t.ID, string(b.Reason), r.Hold, interval(b.Wait), b.Attempted,
		b.Error, cause, b.Operation, b.OperationKey, r.Owner, b.Fingerprint)
	if err != nil || n == 0 {
		return false, err
	}
	if b.Attempted {
		if _, err := s.exec(ctx, tx, attemptSQL, p.ID, p.Attempts+1, interval(b.Wait), b.Code); err != nil {
			return false, err
		}
	}
	if b.Reason == "" {
		return true, nil // it is still first of its key, so the lane is as it was
	}
	if _, err := s.exec(ctx, tx, `SELECT postroom.inbox_lock($1, $2, $3)`, p.Lane, p.Consumer, p.Topic); err != nil {
		return false, err
	}
	_, err = s.exec(ctx, tx, `SELECT postroom.inbox_advance($1)`, p.Lane)
	return err == nil, err
}

const implicateSQL = `UPDATE postroom.parked SET state = 'dead', reason = $2, holds = $3, dead_at = now(), alerted_at = NULL,
	due_at = NULL, last_error = $4, cause = $5, owner = $6
WHERE id = ANY ($1::bigint[]) AND state = 'queued' RETURNING id`

// Implicate makes dead letters of followers that shared a transaction with a leased message, and returns
// those that were still queued. Follow it with [Store.SetBack] for that message, which puts the lane right.
func (s *Store) Implicate(ctx context.Context, tx *sqlx.Tx, r Rules, ids []int64, b Setback) ([]int64, error) {
	b = b.storable()
	cause := Cause(b.Code, b.Error)
	if err := s.encoding.Fit(ctx, tx, &b.Error, &cause); err != nil {
		return nil, err
	}
	return list[int64](ctx, s, tx, implicateSQL, numbers(ids), string(b.Reason), r.Hold, b.Error, cause, r.Owner)
}

// What a replay parked may have been applied before, so it is no copy.
const queuedCopiesSQL = `SELECT id FROM postroom.parked
WHERE message_id = $1 AND lane = $2 AND digest = $3 AND state = 'queued' AND replay_id = 0 AND NOT undecided FOR UPDATE`

// QueuedCopies locks the rows that hold c's claim and wait in lane.
func (s *Store) QueuedCopies(ctx context.Context, tx *sqlx.Tx, lane uuid.UUID, c Claim) ([]int64, error) {
	return list[int64](ctx, s, tx, queuedCopiesSQL, c.ID, lane, c.Digest)
}

const wakeSQL = `UPDATE postroom.parked SET due_at = now() WHERE id IN (
	SELECT p.id FROM postroom.parked p JOIN postroom.operation o ON (o.name, o.key) = (p.operation, p.operation_key)
	WHERE p.consumer = $1 AND p.state = 'waiting' AND p.closed_at IS NULL AND p.lease IS NULL AND p.due_at > now()
	  AND o.state IN ('succeeded', 'permanent_failed')
	LIMIT 1000 FOR UPDATE OF p SKIP LOCKED)`

// Wake makes due the messages whose operations are resolved, and returns how many.
func (s *Store) Wake(ctx context.Context, tx *sqlx.Tx, consumer string) (int64, error) {
	return s.exec(ctx, tx, wakeSQL, consumer)
}

// Hurry makes all of a consumer's retries due. It is for tests.
func (s *Store) Hurry(ctx context.Context, tx *sqlx.Tx, consumer string) error {
	_, err := s.exec(ctx, tx, `UPDATE postroom.parked SET due_at = now()
		WHERE consumer = $1 AND state IN ('retrying', 'waiting') AND lease IS NULL`, consumer)
	return err
}

package inboxstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/wire/fixture"
)

var (
	// ErrNotFound means that there is no such consumer, parked message or flood.
	ErrNotFound = errors.New("not found")
	// ErrBusy means that a handler is running the message.
	ErrBusy = errors.New("a handler is running the message; try again when it has finished")
)

// A Change says which parked messages an action changed. It passes over the others: those that are
// closed or missing, those whose state it does not apply to, and those in Busy.
type Change struct {
	Changed []int64
	// Busy are those that a handler was running.
	Busy []int64
}

// These find their rows by id. Their conditions fit no partial index, which old statistics would have them read whole.
const (
	byIDSQL     = `SET LOCAL enable_seqscan = off; SET LOCAL jit = off`
	lockKeysSQL = `SELECT lane::text FROM (
	SELECT DISTINCT lane, consumer, topic FROM postroom.parked WHERE id = ANY ($1::bigint[]) AND state NOT IN ('applied', 'discarded') ORDER BY lane) l
WHERE postroom.inbox_lock(lane, consumer, topic) IS NOT NULL`
	// A retry has its row and then wants its key, so waiting for its row here would be a deadlock. It never has a dead letter.
	lockDeadSQL = `SELECT id FROM postroom.parked WHERE id = ANY ($1::bigint[]) AND state || '' = 'dead' ORDER BY id FOR UPDATE`
	lockRowsSQL = `SELECT id FROM postroom.parked WHERE id = ANY ($1::bigint[]) AND state NOT IN ('applied', 'discarded') ORDER BY id FOR UPDATE SKIP LOCKED`
	busySQL     = `SELECT id FROM postroom.parked WHERE id = ANY ($1::bigint[]) AND state NOT IN ('applied', 'discarded')
EXCEPT SELECT unnest($2::bigint[]) ORDER BY 1`
	advanceKeysSQL = `SELECT postroom.inbox_advance(lane) FROM unnest($1::text[]::uuid[]) lane`
)

// WithParkedLocked locks the open messages among ids and their keys, calls change, and then lets each key's
// next message go on. It passes over the messages that a handler is running, and gives those as busy.
func (s *Store) WithParkedLocked(ctx context.Context, tx *sqlx.Tx, ids []int64, change func(locked, busy []int64) error) error {
	return s.withParkedLocked(ctx, pgtx.FromSQLTx(tx), ids, change)
}

func (s *Store) withParkedLocked(ctx context.Context, tx pgtx.Querier, ids []int64, change func(locked, busy []int64) error) error {
	if _, err := s.exec(ctx, tx, byIDSQL); err != nil {
		return err
	}
	keys, err := list[string](ctx, s, tx, lockKeysSQL, pgtx.Array(ids))
	if err != nil {
		return err
	}
	if len(keys) == 0 {
		return change(nil, nil)
	}
	// A retry changes its own row without the key's lock, so only the row's lock keeps it as it is read.
	if _, err := s.exec(ctx, tx, lockDeadSQL, pgtx.Array(ids)); err != nil {
		return err
	}
	locked, err := list[int64](ctx, s, tx, lockRowsSQL, pgtx.Array(ids))
	if err != nil {
		return err
	}
	busy, err := list[int64](ctx, s, tx, busySQL, pgtx.Array(ids), pgtx.Array(locked))
	if err != nil {
		return err
	}
	if err := change(locked, busy); err != nil {
		return err
	}
	_, err = s.exec(ctx, tx, advanceKeysSQL, pgtx.Array(keys))
	return err
}

// change lets do change the open messages among ids, under their locks.
func (s *Store) change(ctx context.Context, tx pgtx.Querier, ids []int64, do func(locked []int64) ([]int64, error)) (c Change, err error) {
	err = s.withParkedLocked(ctx, tx, ids, func(locked, busy []int64) (err error) {
		if c.Busy = busy; len(locked) > 0 {
			c.Changed, err = do(locked)
		}
		return err
	})
	return c, err
}

const redriveSet = `state = CASE WHEN state = 'dead' THEN 'queued' ELSE state END, holds = true, due_at = now(), lease = NULL,
	forgiven = attempts, first_failed_at = NULL, redrives = redrives + 1`

const redriveSQL = `UPDATE postroom.parked SET ` + redriveSet + `
WHERE id = ANY ($1::bigint[]) AND state IN ('dead', 'retrying', 'waiting') RETURNING id`

// Redrive gives dead letters a new round of attempts, in their places in their keys and without their
// deadlines. For a conflict it means "apply this one too". A message that is retrying or waiting runs at once.
func (s *Store) Redrive(ctx context.Context, tx *sqlx.Tx, ids ...int64) (Change, error) {
	return s.redrive(ctx, pgtx.FromSQLTx(tx), ids)
}

// Redrive is [Store.Redrive] for package inboxtest.
func (r *Replica) Redrive(ctx context.Context, ids ...int64) (Change, error) {
	return transact(ctx, r, func(s step) (Change, error) { return r.store.redrive(s.ctx, s.tx, ids) })
}

func (s *Store) redrive(ctx context.Context, tx pgtx.Querier, ids []int64) (Change, error) {
	return s.change(ctx, tx, ids, func(locked []int64) ([]int64, error) {
		return list[int64](ctx, s, tx, redriveSQL, pgtx.Array(locked))
	})
}

const correctSQL = `UPDATE postroom.parked SET ` + redriveSet + `,
	original_payload = CASE WHEN corrected THEN original_payload ELSE payload END, corrected = true, payload = $2
WHERE id = ANY ($1::bigint[]) RETURNING id`

// Correct redrives an open message with another payload, and keeps the record's own. Nil is a tombstone.
func (s *Store) Correct(ctx context.Context, tx *sqlx.Tx, id int64, payload []byte) (Change, error) {
	return s.change(ctx, pgtx.FromSQLTx(tx), []int64{id}, func(locked []int64) ([]int64, error) {
		return list[int64](ctx, s, pgtx.FromSQLTx(tx), correctSQL, pgtx.Array(locked), nullable(payload))
	})
}

// Discard closes open messages, in any state, without applying them. They keep their claims, so copies are duplicates.
func (s *Store) Discard(ctx context.Context, tx *sqlx.Tx, ids ...int64) (Change, error) {
	return s.discard(ctx, pgtx.FromSQLTx(tx), ids)
}

// Discard is [Store.Discard] for package inboxtest.
func (r *Replica) Discard(ctx context.Context, ids ...int64) (Change, error) {
	return transact(ctx, r, func(s step) (Change, error) { return r.store.discard(s.ctx, s.tx, ids) })
}

func (s *Store) discard(ctx context.Context, tx pgtx.Querier, ids []int64) (Change, error) {
	return s.change(ctx, tx, ids, func(locked []int64) ([]int64, error) {
		_, err := s.exec(ctx, tx, `SELECT postroom.inbox_close($1::bigint[], 'discarded')`, pgtx.Array(locked))
		return locked, err
	})
}

const eraseSQL = `WITH attempts AS (UPDATE postroom.parked_attempt SET error = '' WHERE parked_id = ANY ($1::bigint[]))
UPDATE postroom.parked SET erased_at = now(), key = NULL, headers = NULL, payload = NULL, original_payload = NULL,
	last_error = '', cause = '', operation_key = NULL
WHERE id = ANY ($1::bigint[]) AND erased_at IS NULL RETURNING id`

// Erase removes the keys, headers, payloads and error text of parked messages, open or closed, and returns
// those that had any. Open ones are discarded, as nothing is left to apply. Claims stay.
// It fails with [ErrBusy] if a handler is running one; roll back then.
func (s *Store) Erase(ctx context.Context, tx *sqlx.Tx, ids ...int64) ([]int64, error) {
	c, err := s.Discard(ctx, tx, ids...)
	if err != nil {
		return nil, err
	}
	if len(c.Busy) > 0 {
		return nil, fmt.Errorf("parked message %d: %w", c.Busy[0], ErrBusy)
	}
	return list[int64](ctx, s, pgtx.FromSQLTx(tx), eraseSQL, pgtx.Array(ids))
}

const pauseSQL = `WITH changed AS (
	UPDATE postroom.consumer SET paused_at = CASE WHEN $2 THEN now() END WHERE name = $1 AND (paused_at IS NOT NULL) <> $2 RETURNING 1)
SELECT EXISTS (SELECT FROM changed) FROM postroom.consumer WHERE name = $1`

// Pause pauses or resumes a consumer, and reports whether that was a change. No handler starts once a pause has committed.
func (s *Store) Pause(ctx context.Context, tx *sqlx.Tx, consumer string, paused bool) (bool, error) {
	changed, err := get[bool](ctx, s, tx, pauseSQL, consumer, paused)
	if errors.Is(err, sql.ErrNoRows) {
		return false, fmt.Errorf("consumer %q: %w", consumer, ErrNotFound)
	}
	return changed, err
}

const (
	tooOldSQL = `SELECT id FROM postroom.parked WHERE state = 'dead' AND (consumer, reason, topic, partition) = ($1, 'too_old', $2, $3)
	AND greatest(revised_at, dead_at) <= $4`
	decideSQL = `UPDATE postroom.inbox_flood SET decision = CASE WHEN $4 THEN 'apply' ELSE 'skip' END, used_at = now()
WHERE (consumer, topic, partition) = ($1, $2, $3) AND decision IS NULL`
)

// DecideFlood resumes a partition that was paused by messages that are too old. They are applied or skipped,
// and so are the partition's too-old dead letters as of seen, which it returns. Without such a pause it fails with [ErrNotFound].
func (s *Store) DecideFlood(ctx context.Context, tx *sqlx.Tx, consumer, topic string, partition int, apply bool, seen time.Time) (Change, error) {
	n, err := s.exec(ctx, tx, decideSQL, consumer, topic, partition, apply)
	if err != nil {
		return Change{}, err
	}
	if n == 0 {
		return Change{}, fmt.Errorf("a pause of consumer %q on %q partition %d: %w", consumer, topic, partition, ErrNotFound)
	}
	// With their keys locked, the second reading stays true.
	ids, err := list[int64](ctx, s, pgtx.FromSQLTx(tx), tooOldSQL, consumer, topic, partition, seen)
	if err == nil {
		err = s.WithParkedLocked(ctx, tx, ids, func(_, _ []int64) error { return nil })
	}
	if err == nil {
		ids, err = list[int64](ctx, s, pgtx.FromSQLTx(tx), tooOldSQL, consumer, topic, partition, seen)
	}
	if err != nil {
		return Change{}, err
	}
	if apply {
		return s.Redrive(ctx, tx, ids...)
	}
	return s.Discard(ctx, tx, ids...)
}

// Fixture exports a parked message. It expects the message to be applied.
func (s *Store) Fixture(ctx context.Context, tx *sqlx.Tx, id int64) (fixture.Fixture, error) {
	p, err := s.Get(ctx, tx, id)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("parked message %d: %w", id, ErrNotFound)
	}
	if err != nil {
		return fixture.Fixture{}, err
	}
	gone, err := get[bool](ctx, s, tx, `SELECT erased_at IS NOT NULL OR (state = 'applied' AND NOT corrected)
		FROM postroom.parked WHERE id = $1`, id)
	if err != nil {
		return fixture.Fixture{}, err
	}
	if gone {
		return fixture.Fixture{}, fmt.Errorf("parked message %d was applied or erased, and its payload is no longer stored", id)
	}
	f := fixture.Fixture{
		Format: fixture.Format, Consumer: p.Consumer, MessageID: p.MessageID, Error: p.LastError,
		Topic: p.Topic, Partition: p.Partition, Offset: p.Offset, Timestamp: p.Timestamp.Time.UTC(),
		Key: fixture.Bytes(p.Key), Payload: fixture.Bytes(p.Payload), Expect: fixture.Expect{Outcome: fixture.Applied},
	}
	for _, h := range p.Headers {
		f.Headers = append(f.Headers, fixture.Header{Name: h.Name, Value: h.Value})
	}
	return f, nil
}

package inboxstore

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/wire/text"
)

// A ReplayRequest asks a consumer to read old records again. Nil leaves a bound or a filter open,
// and ranges include their start and not their end.
type ReplayRequest struct {
	Consumer   string     `db:"consumer"`
	Topic      string     `db:"topic"`
	Partition  *int       `db:"partition"`
	FromTime   *time.Time `db:"from_time"`
	ToTime     *time.Time `db:"to_time"`
	FromOffset *int64     `db:"from_offset"`
	ToOffset   *int64     `db:"to_offset"`
	Type       *string    `db:"type"`
	// Key is stored only as its hash.
	Key []byte `db:"-"`
	// Again runs what was applied before too, and not only what was missed.
	Again bool `db:"again"`
}

const requestReplaySQL = `INSERT INTO postroom.replay
	(consumer, topic, partition, from_time, to_time, from_offset, to_offset, type, key_hash, again)
SELECT name, $2, $3, $4, $5, $6, $7, $8, $9, $10 FROM postroom.consumer WHERE name = $1 RETURNING id`

// RequestReplay records a replay for a running consumer to carry out, and returns its id.
func (s *Store) RequestReplay(ctx context.Context, tx *sqlx.Tx, r ReplayRequest) (int32, error) {
	switch {
	case r.Topic == "" || r.Topic != Name(r.Topic):
		return 0, errors.New("a replay needs the name of a topic")
	case r.Partition != nil && *r.Partition < 0, r.FromOffset != nil && *r.FromOffset < 0, r.ToOffset != nil && *r.ToOffset < 0:
		return 0, errors.New("a replay's partition and offsets cannot be negative")
	case r.FromTime != nil && r.ToTime != nil && !r.FromTime.Before(*r.ToTime),
		r.FromOffset != nil && r.ToOffset != nil && *r.FromOffset >= *r.ToOffset:
		return 0, errors.New("a replay's range must start before it ends; the end is not included")
	}
	if r.Type != nil {
		r.Type = new(Name(*r.Type))
	}
	id, err := get[int32](ctx, s, tx, requestReplaySQL, r.Consumer, r.Topic, r.Partition, r.FromTime, r.ToTime,
		r.FromOffset, r.ToOffset, r.Type, nullable(KeyHash(r.Key)), r.Again)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, fmt.Errorf("consumer %q: %w", r.Consumer, ErrNotFound)
	}
	return id, err
}

// KeyHash returns a key as a replay's filter has it, or nil for no key.
func KeyHash(key []byte) []byte {
	if key == nil {
		return nil
	}
	sum := sha256.Sum256(key)
	return sum[:]
}

// CancelReplay stops a replay within a few seconds. It returns false if it had already ended.
func (s *Store) CancelReplay(ctx context.Context, tx *sqlx.Tx, id int32) (bool, error) {
	n, err := s.exec(ctx, tx, `UPDATE postroom.replay SET state = 'cancelled', finished_at = now(), lease = NULL
		WHERE id = $1 AND state IN ('pending', 'running')`, id)
	return n > 0, err
}

// A ReplayJob is a replay that a process has leased.
type ReplayJob struct {
	ReplayRequest
	ID      int32  `db:"id"`
	KeyHash []byte `db:"key_hash"`
	// Started is whether its spans have been fixed.
	Started bool `db:"started"`
}

// Only the oldest runs, since a claim remembers only the last replay that took it.
const takeReplaySQL = `UPDATE postroom.replay SET lease = $2, lease_until = now() + 3 * $3::interval
WHERE id = (SELECT min(id) FROM postroom.replay WHERE consumer = $1 AND state IN ('pending', 'running'))
  AND state IN ('pending', 'running') AND (lease IS NULL OR lease = $2 OR lease_until < now())
RETURNING id, consumer, topic, partition, from_time, to_time, from_offset, to_offset, type, key_hash, again, state = 'running' AS started`

// TakeReplay leases a consumer's next replay, or renews the lease. It returns nil if there is none to be had.
func (s *Store) TakeReplay(ctx context.Context, tx *sqlx.Tx, t Taker) (*ReplayJob, error) {
	jobs, err := list[ReplayJob](ctx, s, tx, takeReplaySQL, t.Consumer, t.ID, interval(t.Lease))
	if err != nil || len(jobs) == 0 {
		return nil, err
	}
	return &jobs[0], nil
}

// A ReplaySpan is the offsets [From, To) of a partition that a replay has yet to do.
type ReplaySpan struct {
	Partition int   `db:"partition"`
	From      int64 `db:"next_offset"`
	To        int64 `db:"to_offset"`
}

// StartReplay fixes what a replay covers, unless that has been done.
func (s *Store) StartReplay(ctx context.Context, tx *sqlx.Tx, id int32, spans []ReplaySpan) error {
	n, err := s.exec(ctx, tx, `UPDATE postroom.replay SET state = 'running', fault = '' WHERE id = $1 AND state = 'pending'`, id)
	if err != nil || n == 0 {
		return err
	}
	for _, span := range spans {
		if _, err := s.exec(ctx, tx, `INSERT INTO postroom.replay_span (replay_id, partition, from_offset, next_offset, to_offset)
			VALUES ($1, $2, $3, $3, $4)`, id, span.Partition, span.From, span.To); err != nil {
			return err
		}
	}
	return nil
}

// ReplaySpans returns what a replay has left to do.
func (s *Store) ReplaySpans(ctx context.Context, tx *sqlx.Tx, id int32) ([]ReplaySpan, error) {
	return list[ReplaySpan](ctx, s, tx, `SELECT partition, next_offset, to_offset FROM postroom.replay_span
		WHERE replay_id = $1 AND next_offset < to_offset ORDER BY partition`, id)
}

const replayProgressSQL = `WITH mended AS (UPDATE postroom.replay SET fault = '' WHERE id = $1 AND fault <> '')
UPDATE postroom.replay_span SET next_offset = greatest(next_offset, least($3, to_offset)), handled = handled + $4
WHERE replay_id = $1 AND partition = $2`

// ReplayProgress records that a partition is done up to next, with so many more messages handled.
func (s *Store) ReplayProgress(ctx context.Context, tx *sqlx.Tx, id int32, partition int, next, handled int64) error {
	_, err := s.exec(ctx, tx, replayProgressSQL, id, partition, next, handled)
	return err
}

// ReplayFault records why a replay is not getting on.
func (s *Store) ReplayFault(ctx context.Context, tx *sqlx.Tx, id int32, fault string) error {
	fault = text.Storable(fault, 2000)
	if err := s.encoding.Fit(ctx, tx, &fault); err != nil {
		return err
	}
	_, err := s.exec(ctx, tx, `UPDATE postroom.replay SET fault = $2 WHERE id = $1`, id, fault)
	return err
}

const leaveReplaySQL = `UPDATE postroom.replay r SET lease = NULL,
	state = CASE WHEN d.done THEN 'done' ELSE state END, finished_at = CASE WHEN d.done THEN now() END
FROM (SELECT state = 'running' AND NOT EXISTS (SELECT FROM postroom.replay_span WHERE replay_id = $1 AND next_offset < to_offset)
	FROM postroom.replay WHERE id = $1) AS d (done)
WHERE r.id = $1 AND r.lease = $2`

// LeaveReplay gives up a replay's lease, and marks it done if nothing is left.
func (s *Store) LeaveReplay(ctx context.Context, tx *sqlx.Tx, t Taker, id int32) error {
	_, err := s.exec(ctx, tx, leaveReplaySQL, id, t.ID)
	return err
}

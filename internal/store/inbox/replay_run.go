package inboxstore

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire/text"
)

// A LeasedReplay is a replay that a process is carrying out. Nil leaves a bound or a filter open.
type LeasedReplay struct {
	Replay
	Topic                string
	Partition            *int
	FromTime, ToTime     *time.Time
	FromOffset, ToOffset *int64
	Type                 *string
	KeyHash              []byte
	// Started is whether its spans have been fixed.
	Started bool
	// AgainAt is [Effect.Again] for its messages.
	AgainAt int64
}

// Only the oldest runs, since a claim remembers only the last replay that took it.
const leaseReplaySQL = `UPDATE postroom.replay SET lease = $2, lease_until = now() + 3 * $3::text::interval
WHERE id = (SELECT min(id) FROM postroom.replay WHERE consumer = $1 AND state IN ('pending', 'running'))
  AND state IN ('pending', 'running') AND (lease IS NULL OR lease = $2 OR lease_until < now())
RETURNING id, topic, partition, from_time, to_time, from_offset, to_offset, type, key_hash, again, state = 'running', ` + againSQL

// LeaseReplay leases the consumer's next replay, or renews the lease. It returns nil if there is none to be had.
func (r *Replica) LeaseReplay(ctx context.Context) (*LeasedReplay, error) {
	leased, err := transact(ctx, r, func(s step) ([]LeasedReplay, error) {
		return rows(s, func(row pgtx.Row) (l LeasedReplay, err error) {
			err = row.Scan(&l.ID, &l.Topic, &l.Partition, &l.FromTime, &l.ToTime, &l.FromOffset, &l.ToOffset, &l.Type, &l.KeyHash, &l.Again, &l.Started, &l.AgainAt)
			return l, err
		}, leaseReplaySQL, r.cfg.Consumer, r.id, interval(r.cfg.Lease))
	})
	if len(leased) == 0 {
		return nil, err
	}
	return &leased[0], nil
}

const (
	startReplaySQL = `UPDATE postroom.replay SET state = 'running', fault = '' WHERE id = $1 AND state = 'pending'`
	addSpanSQL     = `INSERT INTO postroom.replay_span (replay_id, partition, from_offset, next_offset, to_offset) VALUES ($1, $2, $3, $3, $4)`
)

// StartReplay fixes what a replay covers, unless that has been done.
func (r *Replica) StartReplay(ctx context.Context, id int32, spans []transport.Span) error {
	_, err := transact(ctx, r, func(s step) (int64, error) {
		started, err := s.exec(startReplaySQL, id)
		for i := 0; err == nil && started > 0 && i < len(spans); i++ {
			_, err = s.exec(addSpanSQL, id, spans[i].Partition, spans[i].From, spans[i].To)
		}
		return started, err
	})
	return err
}

const spansLeftSQL = `SELECT partition, next_offset, to_offset FROM postroom.replay_span
WHERE replay_id = $1 AND next_offset < to_offset ORDER BY partition`

// ReplaySpans returns what a replay has left to do.
func (r *Replica) ReplaySpans(ctx context.Context, l *LeasedReplay) ([]transport.Span, error) {
	return transact(ctx, r, func(s step) ([]transport.Span, error) {
		return rows(s, func(row pgtx.Row) (transport.Span, error) {
			span := transport.Span{Topic: l.Topic}
			err := row.Scan(&span.Partition, &span.From, &span.To)
			return span, err
		}, spansLeftSQL, l.ID)
	})
}

const replayProgressSQL = `WITH fixed AS (UPDATE postroom.replay SET fault = '' WHERE id = $1 AND fault <> '')
UPDATE postroom.replay_span SET next_offset = greatest(next_offset, least($3, to_offset)), handled = handled + $4
WHERE replay_id = $1 AND partition = $2`

// ReplayProgress records that a partition is done up to next, with so many more messages handled, and others passed over.
func (r *Replica) ReplayProgress(ctx context.Context, id int32, next, handled int64, passed Passed) error {
	_, err := transact(ctx, r, func(s step) (int64, error) {
		if err := r.notePassed(s, passed); err != nil {
			return 0, err
		}
		return s.exec(replayProgressSQL, id, passed.Partition, next, handled)
	})
	return err
}

const replayFaultSQL = `UPDATE postroom.replay SET fault = $2 WHERE id = $1`

// ReplayFault records why a replay makes no progress.
func (r *Replica) ReplayFault(ctx context.Context, id int32, fault string) error {
	_, err := transact(ctx, r, func(s step) (int64, error) {
		fault = text.Storable(fault, maxFault)
		if err := s.fit(&fault); err != nil {
			return 0, err
		}
		return s.exec(replayFaultSQL, id, fault)
	})
	return err
}

const leaveReplaySQL = `UPDATE postroom.replay r SET lease = NULL,
	state = CASE WHEN d.done THEN 'done' ELSE state END, finished_at = CASE WHEN d.done THEN now() END
FROM (SELECT state = 'running' AND NOT EXISTS (SELECT FROM postroom.replay_span WHERE replay_id = $1 AND next_offset < to_offset)
	FROM postroom.replay WHERE id = $1) AS d (done)
WHERE r.id = $1 AND r.lease = $2`

// LeaveReplay gives up a replay's lease, and marks it done if nothing is left.
func (r *Replica) LeaveReplay(ctx context.Context, id int32) error {
	return r.exec(ctx, leaveReplaySQL, id, r.id)
}

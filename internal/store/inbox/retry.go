package inboxstore

import (
	"context"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
)

const takeParkedSQL = `SELECT postroom.inbox_take($1::text::bigint[], $2, $3, $4, $5, $6::text::uuid)`

// BeginParked begins a transaction in which handlers may take so long, and locks a leased message and some followers.
// It returns nil if any has changed since it was read, or the consumer is paused.
func (r *Replica) BeginParked(ctx context.Context, ids []int64, seed task.Seed, handlers time.Duration) (*HandlerTx, error) {
	var taken bool
	f := r.fence.Load()
	tx, err := r.begin(ctx, handlers, func(tx *HandlerTx) error {
		tx.Seed, tx.single = seed, len(ids) == 1
		query, args := r.inline(takeParkedSQL, pgtx.Array(ids), r.id, r.cfg.Consumer, idleMillis(tx.idle), string(seed), f.arg())
		return tx.QueryRow(ctx, query, args...).Scan(&taken)
	})
	if err == nil && !taken {
		_ = tx.Rollback()
		return nil, nil
	}
	return tx, f.note(err)
}

// What a replay parked may have been applied before, so it is no copy.
const queuedCopiesSQL = `SELECT id FROM postroom.parked
WHERE message_id = postroom.inbox_unpack(decode($1, 'hex')) AND lane = $2::text::uuid AND digest = $3 AND state = 'queued' AND replay_id = 0 AND NOT undecided FOR UPDATE`

// QueuedCopies locks the rows behind first that hold c's claim.
func (t *HandlerTx) QueuedCopies(ctx context.Context, first *Parked, c Claim) ([]int64, error) {
	return rows(t.replica.in(ctx, t.Tx), column[int64], queuedCopiesSQL, pack(c.ID), first.KeyID.String(), c.Digest)
}

const finishSQL = `SELECT ` + parkedColumns + `
FROM postroom.inbox_finish($1::text::uuid, $2, $3, $4::text::bigint[], 'applied', $5, $6::text::interval) p`

// Finish closes locked messages of first's key as applied. It returns the key's next message, leased, if that is due.
func (t *HandlerTx) Finish(ctx context.Context, first *Parked, ids []int64) (*Parked, error) {
	r := t.replica
	query, args := r.inline(finishSQL, first.KeyID.String(), r.cfg.Consumer, first.Topic, pgtx.Array(ids), r.id, interval(r.cfg.Lease))
	next, err := pgtx.Collect(ctx, t.Tx, scanParked, query, args...)
	if err != nil || len(next) == 0 {
		return nil, err
	}
	return &next[0], nil
}

const forgetSQL = `DELETE FROM postroom.inbox
WHERE id = postroom.inbox_pack($2) AND consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1) AND replay_id = 0
  AND NOT EXISTS (SELECT FROM postroom.parked WHERE message_id = $2 AND consumer = $1)`

// Skipped is the result of [Replica.Skip].
type Skipped struct {
	// Closed is false if a person changed the message, or paused the consumer.
	Closed bool
	// Next is as for [HandlerTx.Finish].
	Next *Parked
}

// Skip closes a leased message that needs no handler. With forget it counts as ignored and its claim goes,
// so that a replay can still apply it.
func (r *Replica) Skip(ctx context.Context, p *Parked, forget bool) (Skipped, error) {
	return r.closeUnhandled(ctx, p, func(s step, finish func() error) error {
		if !forget {
			return finish()
		}
		_, err := s.exec(countSkippedSQL, p.ID)
		if err == nil {
			err = finish()
		}
		if err == nil {
			_, err = s.exec(forgetSQL, p.Consumer, p.MessageID)
		}
		return err
	})
}

// closeUnhandled locks a leased message and calls do, which must call finish to close it.
func (r *Replica) closeUnhandled(ctx context.Context, p *Parked, do func(s step, finish func() error) error) (Skipped, error) {
	ctx, cancel := r.StepContext(ctx)
	defer cancel()
	tx, err := r.BeginParked(ctx, []int64{p.ID}, "", 0)
	if tx == nil {
		return Skipped{}, err
	}
	defer func() { _ = tx.Rollback() }()
	if err := tx.Unseal(ctx); err != nil {
		return Skipped{}, err
	}
	var next *Parked
	err = do(r.in(ctx, tx), func() (err error) {
		next, err = tx.Finish(ctx, p, []int64{p.ID})
		return err
	})
	if err == nil {
		err = tx.Commit(ctx)
	}
	if err != nil {
		return Skipped{}, err
	}
	return Skipped{Closed: true, Next: next}, nil
}

// A Reparked is a parked message that is still not applied. Its Entry has a Parking.
type Reparked struct {
	Row *Parked
	Entry
	// Conflict, unless zero, is the fingerprint of an undecided message which has proved to be one.
	Conflict Fingerprint
}

const reparkSQL = `UPDATE postroom.parked SET lease = CASE WHEN $13 AND $3 = '' THEN lease END,
	stalls = CASE WHEN $14 THEN stalls + 1 ELSE 0 END,
	state = CASE WHEN $3 <> '' THEN 'dead' WHEN $9 <> '' THEN 'waiting' ELSE 'retrying' END,
	holds = $3 = '' OR $4,
	reason = coalesce(NULLIF($3, ''), reason),
	due_at = CASE WHEN $3 = '' THEN now() + $5::text::interval END,
	dead_at = CASE WHEN $3 <> '' THEN now() ELSE dead_at END,
	alerted_at = CASE WHEN $3 = '' THEN alerted_at END,
	attempts = attempts + $6::boolean::integer,
	first_failed_at = coalesce(first_failed_at, CASE WHEN $6 THEN now() END),
	last_error = $7, cause = $8, operation = NULLIF($9, ''), operation_key = NULLIF($10, ''), owner = $11,
	undecided = undecided AND $3 <> 'conflict', fingerprint = coalesce(NULLIF($12::bigint, 0), fingerprint)
WHERE id = $1 AND lease = $2`

const attemptSQL = `WITH old AS (DELETE FROM postroom.parked_attempt WHERE parked_id = $1 AND attempt <= $2 - 100)
INSERT INTO postroom.parked_attempt (parked_id, attempt, wait, code, trace_id, error)
SELECT id, $2, CASE WHEN state <> 'dead' THEN $3::text::interval END, $4, trace_id, last_error FROM postroom.parked WHERE id = $1`

const deadFollowersSQL = `UPDATE postroom.parked SET state = 'dead', reason = $2, holds = $3, dead_at = now(), alerted_at = NULL,
	due_at = NULL, last_error = $4, cause = $5, owner = $6
WHERE id = ANY ($1::text::bigint[]) AND state = 'queued' RETURNING id`

const (
	lockKeySQL    = `SELECT postroom.inbox_lock($1::text::uuid, $2, $3)`
	advanceKeySQL = `SELECT postroom.inbox_advance_from($1::text::uuid, $2)`
)

// Repark records why a leased message was not applied. Any followers shared its transaction, and become dead letters
// for the same reason. It returns the rows that it changed: not one whose lease was lost, or that a person has changed.
func (r *Replica) Repark(ctx context.Context, first Reparked, followers ...Reparked) ([]int64, error) {
	return transact(ctx, r, func(s step) (changed []int64, err error) {
		p, cause, err := s.storable(*first.Parking)
		if err != nil {
			return nil, err
		}
		if len(followers) > 0 {
			ids := make([]int64, len(followers))
			for i, f := range followers {
				ids[i] = f.Row.ID
			}
			changed, err = rows(s, column[int64], deadFollowersSQL, pgtx.Array(ids), p.Reason, r.cfg.DeadLettersHold, p.Error, cause, r.cfg.Owner)
			if err != nil {
				return nil, err
			}
		}
		if leased, err := r.reparkFirst(s, first, p, cause); err != nil {
			return nil, err
		} else if leased {
			changed = append(changed, first.Row.ID)
		}
		for _, m := range append([]Reparked{first}, followers...) {
			if p.Reason != "" && slices.Contains(changed, m.Row.ID) {
				if err := r.copyDeadLetter(s, &m.Entry, first.Parking); err != nil {
					return nil, err
				}
			}
		}
		return changed, nil
	})
}

func (r *Replica) reparkFirst(s step, m Reparked, p Parking, cause string) (leased bool, err error) {
	n, err := s.exec(reparkSQL, m.Row.ID, r.id, p.Reason, r.cfg.DeadLettersHold && !m.isRerun(p.Reason), interval(p.Wait), p.Attempted,
		p.Error, cause, p.Operation, p.OperationKey, r.cfg.Owner, m.Conflict, m.Keep, p.Stalled)
	if err != nil || n == 0 {
		return false, err
	}
	if p.Attempted {
		if _, err := s.exec(attemptSQL, m.Row.ID, m.Row.Attempts+1, interval(p.Wait), p.Code); err != nil {
			return false, err
		}
	}
	if p.Reason == "" {
		return true, nil // it is still first of its key, so the key is as it was
	}
	if _, err := s.exec(lockKeySQL, m.Row.KeyID.String(), m.Row.Consumer, m.Row.Topic); err != nil {
		return false, err
	}
	_, err = s.exec(advanceKeySQL, m.Row.KeyID.String(), m.Row.ID)
	return err == nil, err
}

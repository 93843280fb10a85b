package once

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

// A LocalSpec declares work that stays in the database. Only Name is required.
type LocalSpec[In any] struct {
	// Name, Owner, Retention and Fingerprint are as in [Spec].
	Name        string
	Owner       string
	Retention   time.Duration
	Fingerprint func(In) []byte
	// Wait is how long a second caller waits for the first one's result, before it gets [ErrInProgress].
	// Zero means not at all.
	Wait time.Duration
	// Isolation is the transaction's. Zero means READ COMMITTED. Above that, be ready to call again after a
	// serialization failure.
	Isolation sql.IsolationLevel
	// QuietConflicts refuses another input for a key without listing it for a person, as suits keys that strangers choose.
	QuietConflicts bool
}

// A Local is declared work whose key, writes and result commit in one transaction. It is safe for concurrent use.
type Local[In, Out any] struct {
	op   *op
	spec LocalSpec[In]
}

// DeclareLocal checks spec and adds the work to s. Its keys are purged by [Store.Run].
func DeclareLocal[In, Out any](s *Store, spec LocalSpec[In]) (*Local[In, Out], error) {
	o := &op{
		rules: rules{owner: spec.Owner}, s: s, name: spec.Name, local: true,
		retention: cmp.Or(spec.Retention, defaultRetention), wait: spec.Wait,
	}
	spec.Isolation = cmp.Or(spec.Isolation, sql.LevelReadCommitted)
	err := errors.Join(checkDuration("Retention", spec.Retention), checkDuration("Wait", spec.Wait), checkType[In]("input"), checkType[Out]("result"))
	if err == nil {
		err = s.add(o)
	}
	if err != nil {
		return nil, fmt.Errorf("once: declare operation %q: %w", spec.Name, err)
	}
	return &Local[In, Out]{op: o, spec: spec}, nil
}

// Do runs work, unless key has been used, and commits its writes with the key and the result.
// For a key that has been used it returns the stored result, and replayed is true.
//
// If work returns a [Rejected] error, its writes are undone, and the failure is stored and returned as a
// [*FailedError]. Any other error is returned as it is, and a panic as an error; then nothing is stored and the
// key stays free. Work must not commit or roll back tx. Give ctx a deadline: the server then frees the key
// after it, even if this process freezes or is cut off.
//
// Do also returns [ErrInProgress], [ErrConflict], [ErrInvalidKey], [ErrErased], and an [*UnresolvedError] for
// a task older than the retention. After an error from the database, call again with the same key: the commit
// may have happened. An inbox handler has no use for Do, since its own transaction is deduplicated.
func (l *Local[In, Out]) Do(ctx context.Context, key Key, input In, work func(ctx context.Context, tx *sqlx.Tx) (Out, error)) (out Out, replayed bool, err error) {
	o := l.op
	in, err := newIntent(ctx, o, key, input, l.spec.Fingerprint)
	if err != nil {
		return out, false, err
	}
	if o.s.couldStarve(ctx, o.s.db) {
		return out, false, retry.NeedsPerson(o.wrap(in.Key, errors.New("a handler that waits for a second connection can deadlock its pool; write through the transaction that you have")))
	}
	if err := o.s.check(ctx); err != nil {
		return out, false, o.wrap(in.Key, err)
	}
	ran := false
	r, err := o.poll(ctx, func() (*row, error) {
		return l.try(ctx, in, func(tx *sqlx.Tx, r *row) reply {
			ran = true
			return replyFrom("the work", func() (res Result[Out], err error) {
				res.Value, err = work(holding(causedBy(ctx, r)), tx)
				return res, err
			})
		})
	})
	if err != nil {
		return out, false, err
	}
	if replayed = !ran && r.State.Final(); replayed {
		o.replayed(r)
	}
	res, err := answer[Out](o, r)
	return res.Value, replayed, err
}

func (l *Local[In, Out]) try(ctx context.Context, in oncestore.Intent, work func(*sqlx.Tx, *row) reply) (*row, error) {
	var (
		o                  = l.op
		r                  *row
		before             state.Reason
		added, newConflict bool
		workErr            error
	)
	err := pgtx.RunWith(ctx, o.s.db, sql.TxOptions{Isolation: l.spec.Isolation}, func(tx *sqlx.Tx) error {
		if deadline, ok := ctx.Deadline(); ok {
			if err := pgtx.Bound(ctx, tx, time.Until(deadline)); err != nil {
				return err
			}
		}
		mine, err := o.s.sql.TryKey(ctx, tx, in.Name, in.Key)
		if err != nil {
			return err
		}
		if !mine { // its holder may only be replaying
			r, err = o.s.sql.Get(ctx, tx, in.Name, in.Key)
			if errors.Is(err, oncestore.ErrNoRecord) || err == nil && !r.State.Final() {
				r = busy(in.Key)
				return nil
			}
			if err != nil {
				return err
			}
		}
		if r, added, newConflict, err = o.find(ctx, tx, in, !l.spec.QuietConflicts); r == nil {
			return err
		}
		if !added {
			before = r.Attention
		}
		if r.State != state.Received {
			return nil
		}
		if !added {
			if r, err = o.s.sql.Lock(ctx, tx, in.Name, in.Key); err != nil || r.State != state.Received {
				return err
			}
		}
		session, err := pgtx.Save(ctx, pgtx.FromSQLTx(tx))
		if err != nil {
			return err
		}
		// A row that is committed before its work has finished is unknown, since only work can have committed it.
		if err := o.s.sql.SaveUnfinished(ctx, tx, r); err != nil {
			return err
		}
		r.Attempts++
		r.Move(state.Processing, oncestore.Event{Actor: oncestore.Worker})
		switch re := work(tx, r); re.finding {
		case rejected:
			if err := o.s.sql.UndoWork(ctx, tx); err != nil {
				return err
			}
			r.Move(state.PermanentFailed, re.event(oncestore.Worker))
		case happened:
			if err := o.s.sql.KeepWork(ctx, tx); err != nil {
				return err
			}
			if err := session.Restore(ctx, tx, pgtx.Bounded(sqlTimeout)); err != nil {
				return err
			}
			r.Result, r.Response = re.result, ""
			r.Move(state.Succeeded, re.event(oncestore.Worker))
		case unstorable:
			return retry.Permanent(re.err)
		default:
			workErr = re.err
			return workErr
		}
		return o.s.sql.Save(ctx, tx, r)
	})
	switch {
	case workErr != nil:
		return nil, workErr
	case errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil:
		return nil, retry.NeedsPerson(o.wrap(in.Key, errors.New("the work ended its transaction; leave commit and rollback to Do")))
	case err != nil:
		return nil, o.wrap(in.Key, err)
	case r == nil:
		return nil, o.conflict(ctx, in, newConflict)
	}
	o.s.announce(ctx, r, before)
	return r, nil
}

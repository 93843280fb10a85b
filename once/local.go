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
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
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
type Local[In, Out any] = LocalOf[*sqlx.Tx, In, Out]

// LocalOf is [Local] for any driver.
type LocalOf[Tx, In, Out any] struct {
	op   *op
	spec LocalSpec[In]
}

// DeclareLocal checks spec and adds the work to s. Its keys are purged by [Store.Run].
func DeclareLocal[In, Out any](s *Store, spec LocalSpec[In]) (*Local[In, Out], error) {
	return DeclareLocalOn[*sqlx.Tx, In, Out](s, spec)
}

// DeclareLocalOn is [DeclareLocal] for work that takes a Tx, which must be of the store's driver.
func DeclareLocalOn[Tx, In, Out any](s *Store, spec LocalSpec[In]) (*LocalOf[Tx, In, Out], error) {
	o := &op{
		rules: decide.Rules{Owner: spec.Owner}, s: s, name: spec.Name, local: true,
		retention: cmp.Or(spec.Retention, defaultRetention), wait: spec.Wait,
	}
	spec.Isolation = cmp.Or(spec.Isolation, sql.LevelReadCommitted)
	err := errors.Join(checkDuration("Retention", spec.Retention), checkDuration("Wait", spec.Wait), checkType[In]("input"), checkType[Out]("result"),
		pgtx.CheckDriver[Tx](s.pools.app))
	if err == nil {
		err = s.add(o)
	}
	if err != nil {
		return nil, fmt.Errorf("once: declare operation %q: %w", spec.Name, err)
	}
	return &LocalOf[Tx, In, Out]{op: o, spec: spec}, nil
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
func (l *LocalOf[Tx, In, Out]) Do(ctx context.Context, key Key, input In, work func(ctx context.Context, tx Tx) (Out, error)) (out Out, replayed bool, err error) {
	o := l.op
	in, err := newIntent(ctx, o, key, input, l.spec.Fingerprint)
	if err != nil {
		return out, false, err
	}
	if err := o.s.pools.readyForLocal(ctx); err != nil {
		return out, false, o.wrap(in.Key, err)
	}
	local, ran := oncestore.Local{Intent: in, Isolation: l.spec.Isolation, RecordConflicts: !l.spec.QuietConflicts}, false
	r, err := o.poll(ctx, func() (*row, error) {
		return o.tryLocal(ctx, local, func(tx pgtx.Tx, r *row) decide.Reply {
			ran = true
			return replyFrom("the work", func() (res Result[Out], err error) {
				err = pgtx.Lend(tx, func(tx Tx) (err error) {
					res.Value, err = work(holding(causedBy(ctx, r)), tx)
					return err
				})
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

// tryLocal runs work if its key is free, and returns the key's row.
func (o *op) tryLocal(ctx context.Context, l oncestore.Local, work func(pgtx.Tx, *row) decide.Reply) (*row, error) {
	var workErr error
	l.Work = func(tx pgtx.Tx, r *row) error {
		decide.StartLocal(r)
		switch re := work(tx, r); {
		case decide.FinishLocal(r, re):
			return nil
		case re.Finding == decide.Unstorable:
			return retry.Permanent(re.Err)
		default:
			workErr = re.Err
			return workErr
		}
	}
	found, err := o.s.db.RunLocal(ctx, l)
	switch {
	case workErr != nil:
		return nil, workErr
	case errors.Is(err, oncestore.ErrBusy):
		return busy(l.Key), nil
	case errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil:
		return nil, retry.NeedsPerson(o.wrap(l.Key, errors.New("the work ended its transaction; leave commit and rollback to Do")))
	case err != nil:
		return nil, o.wrap(l.Key, err)
	case found.Row == nil:
		return nil, o.conflict(ctx, l.Intent, found.NewConflict)
	}
	o.s.announce(ctx, found.Row)
	return found.Row, nil
}

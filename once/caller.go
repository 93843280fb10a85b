package once

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

const (
	lockNotAvailable      = "55P03"
	insufficientPrivilege = "42501"
)

// direct checks that a caller can be served on connections of our own.
func (o *op) direct(ctx context.Context) error {
	if o.s.couldStarve(ctx, o.s.reserved) {
		return retry.NeedsPerson(errors.New("a handler that waits for a second connection can deadlock its pool; use Submit, or set Config.Reserved"))
	}
	return o.s.check(ctx)
}

// do returns the row for in, having made its call if that was due.
func (o *op) do(ctx context.Context, in oncestore.Intent) (*row, error) {
	if err := o.direct(ctx); err != nil {
		return nil, o.wrap(in.Key, err)
	}
	if task.Wrote(ctx, o.name, in.Key) { // waiting would roll that write back, on every run
		return nil, retry.NeedsPerson(o.wrap(in.Key, errors.New(
			"this handler has submitted or settled the key, which Do cannot see before the commit; drop one of the two calls, or use OnResult")))
	}
	var last *row
	return o.poll(ctx, func() (*row, error) {
		r, err := o.doOnce(ctx, in)
		// Without a stored outage, what held the call back may have passed already.
		if err == nil && !r.HeldUntil.IsZero() && !holdsConnection(ctx) && (o.awaitAnswer(ctx) || !r.Outage) {
			last = r
			r, err = o.doOnce(ctx, in)
		}
		if err != nil && last != nil && !errors.Is(err, ErrConflict) {
			return last, nil // that it is unresolved matters more than why we could not look again
		}
		last = r
		return r, err
	})
}

// poll calls look until its row is finished or needs a person, or the operation's wait is over.
// No connection is held between looks.
func (o *op) poll(ctx context.Context, look func() (*row, error)) (*row, error) {
	pause := wait.Backoff{Min: 5 * time.Millisecond, Max: o.s.poll}
	var until time.Time
	for {
		r, err := look()
		if err != nil || r.State.Final() || r.Attention != "" || holdsConnection(ctx) {
			return r, err
		}
		if until.IsZero() {
			until = time.Now().Add(o.wait)
		}
		if left := time.Until(until); left <= 0 || !wait.Sleep(ctx, min(pause.Next(), left)) {
			return r, nil
		}
	}
}

// find returns the row for in, adding it if the key is new. If the key has another input, it records that and returns no row.
func (o *op) find(ctx context.Context, tx *sqlx.Tx, in oncestore.Intent, record bool) (r *row, added, newConflict bool, err error) {
	for {
		r, err = o.s.sql.Get(ctx, tx, in.Name, in.Key)
		if errors.Is(err, oncestore.ErrNoRecord) {
			if added, err = o.s.sql.Insert(ctx, tx, in); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, false, false, err
		}
		if r.Local == in.Local && bytes.Equal(r.Fingerprint, in.Fingerprint) {
			if !added {
				if err := o.s.sql.Link(ctx, tx, in); err != nil {
					return nil, false, false, err
				}
			}
			return r, added, false, nil
		}
		key, err := o.s.sql.NewKey(ctx, tx, in)
		if err == nil && key != "" {
			in.Key = key
			continue
		}
		if err == nil && record {
			newConflict, err = o.s.sql.RecordConflict(ctx, tx, in)
		}
		return nil, false, newConflict, err
	}
}

func (o *op) doOnce(ctx context.Context, in oncestore.Intent) (*row, error) {
	var (
		t                  = newTurn(true)
		added, newConflict bool
	)
	err := o.taken(ctx, t, o.s.own(ctx, func(ctx context.Context, tx *sqlx.Tx) (err error) {
		if t.row, added, newConflict, err = o.find(ctx, tx, in, true); t.row == nil {
			return err
		}
		r := t.row
		if !added {
			t.before = r.Attention
		}
		unheard := r.Attention == state.OperationFailed
		if !unheard && (!r.Due() || r.State.Final()) {
			return nil
		}
		if !added {
			if r, err = o.s.sql.Lock(ctx, tx, o.name, r.Key); err != nil {
				return err
			}
		}
		if r.Attention == state.OperationFailed {
			r.Attention = ""
		}
		if !r.Due() {
			t.row, t.before = r, r.Attention
			return o.s.sql.Save(ctx, tx, r)
		}
		return o.takeRow(ctx, tx, t, r)
	}))
	switch {
	case sqlstate.Of(err) == lockNotAvailable && t.row != nil && t.row.State.Final():
	case sqlstate.Of(err) == lockNotAvailable:
		return busy(in.Key), nil
	case err != nil:
		return nil, o.wrap(in.Key, err)
	case t.row == nil:
		return nil, o.conflict(ctx, in, newConflict)
	}
	if t.row.State.Final() {
		o.replayed(t.row)
	}
	if err := o.perform(ctx, t); err != nil {
		return nil, o.wrap(in.Key, err)
	}
	return t.row, nil
}

func (o *op) submit(ctx context.Context, tx outbox.Tx, in oncestore.Intent) error {
	var refusal error
	err := o.s.borrow(ctx, tx, func(ctx context.Context) error {
		refusal = o.insert(ctx, tx, in)
		return nil
	})
	if refusal == nil && err != nil {
		return o.wrap(in.Key, err)
	}
	return refusal
}

func (o *op) insert(ctx context.Context, tx outbox.Tx, in oncestore.Intent) error {
	for {
		done, err := o.s.sql.Insert(ctx, tx, in)
		if done {
			task.NoteWrite(ctx, o.name, in.Key)
		} else if err == nil {
			if done, err = o.s.sql.Same(ctx, tx, in); done {
				err = o.s.sql.Link(ctx, tx, in)
			}
		}
		switch {
		case errors.Is(err, oncestore.ErrNoRecord): // purged between the two statements
		case err != nil:
			return o.wrap(in.Key, err)
		case done:
			return nil
		default:
			return o.refuse(ctx, tx, in)
		}
	}
}

// refuse records a conflict apart from the caller's transaction, which is about to roll back.
// Failing that, as when the first input is itself uncommitted, it uses the caller's.
func (o *op) refuse(ctx context.Context, callers outbox.Tx, in oncestore.Intent) error {
	limited, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var first bool
	err := o.s.own(limited, func(ctx context.Context, tx *sqlx.Tx) (err error) {
		if _, err = o.s.sql.Same(ctx, tx, in); err == nil {
			first, err = o.s.sql.RecordConflict(ctx, tx, in)
		}
		return err
	})
	if err != nil {
		if first, err = o.s.sql.RecordConflict(ctx, callers, in); err != nil {
			return o.wrap(in.Key, err)
		}
	}
	return o.conflict(ctx, in, first)
}

func (o *op) webhook(ctx context.Context, tx *sqlx.Tx, key Key, re reply) error {
	if err := o.checkKey(key); err != nil {
		return err
	}
	switch {
	case tx == nil:
		return o.wrap(string(key), errNilTx)
	case re.finding == unstorable:
		return retry.Permanent(o.wrap(string(key), re.err))
	}
	apply := func(ctx context.Context, tx *sqlx.Tx, r *row) (bool, error) {
		wasFinal := r.State.Final()
		// Without a reference it may not be the target's word on this call, which can still succeed.
		if re.finding == rejected && re.reference == "" && r.Calling() && !r.Due() {
			return false, o.unresolved(r)
		}
		_, err := o.weighReports(ctx, tx, r)
		if o.told(r, re, re.event(oncestore.Webhook), r.Attempts); !wasFinal && r.State.Final() {
			task.NoteWrite(ctx, o.name, r.Key)
		}
		return true, err
	}
	var (
		r      *row
		before state.Reason
	)
	err := o.s.borrow(ctx, tx, func(ctx context.Context) (err error) {
		r, before, err = o.changeIn(ctx, tx, string(key), o.hookAmid, apply)
		return err
	})
	if errors.Is(err, ErrInProgress) {
		return err
	}
	if err != nil {
		return o.wrap(string(key), err)
	}
	o.s.announce(ctx, r, before)
	return nil
}

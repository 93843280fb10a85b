package once

import (
	"context"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
	"github.com/postroom/postroom/retry"
)

const lockNotAvailable = "55P03"

// do returns the row for in, having made its call if that was due.
func (o *op) do(ctx context.Context, in oncestore.Intent) (*row, error) {
	if err := o.s.pools.readyForCall(ctx); err != nil {
		return nil, o.wrap(in.Key, err)
	}
	if task.Wrote(ctx, o.name, in.Key) { // waiting would roll that write back, on every run
		return nil, retry.NeedsPerson(o.wrap(in.Key, errors.New(
			"this handler has submitted, cancelled or settled the key, which Do cannot see before the commit; drop one of the two calls, or use OnResult")))
	}
	defer o.s.gate.exit(false)
	// An unadopted database can still give a stored result.
	if err := o.s.gate.enter(ctx); err != nil && !errors.Is(err, ErrUnadopted) {
		return nil, o.wrap(in.Key, err)
	}
	var last *row
	return o.poll(ctx, func() (*row, error) {
		r, err := o.doOnce(ctx, in)
		// Without a stored streak, what held the call back may have passed already.
		if err == nil && !r.HeldUntil.IsZero() && !holdsConnection(ctx) && (o.calls.awaitAnswer(ctx) || r.Outage.Streak == 0) {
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

// doOnce records the key if it is new, and makes one call if that is due.
func (o *op) doOnce(ctx context.Context, in oncestore.Intent) (*row, error) {
	var (
		j     *job
		found oncestore.Found
	)
	err := o.s.gate.again(ctx, func() (err error) {
		j = o.newJob(true)
		found, err = o.s.db.TakeKey(ctx, in, o.s.gate.incarnation(), j.take)
		j.row = found.Row
		j.afterTake(ctx, err)
		return err
	})
	switch locked := sqlstate.Of(err) == lockNotAvailable; {
	case locked && j.row != nil && j.row.State.Final():
	case locked:
		return busy(in.Key), nil
	case err != nil:
		return nil, o.wrap(in.Key, err)
	case j.row == nil:
		return nil, o.conflict(ctx, in, found.NewConflict)
	}
	if j.row.State.Final() {
		o.replayed(j.row)
	}
	if j.step.Job == decide.NoJob {
		return j.row, nil
	}
	done := j.start(ctx)
	select {
	case err = <-done:
	case <-j.left:
		var returned bool
		if err, returned = await(ctx, 0, done); !returned { // a caller may wait for as long as it likes
			j.callerGone.Store(true)
			return busy(in.Key), nil
		}
	}
	if err != nil {
		return nil, o.wrap(in.Key, err)
	}
	return j.row, nil
}

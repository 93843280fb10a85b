package once

import (
	"context"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

// An edit changes a locked row, and reports whether it is to be saved.
type edit func(context.Context, *sqlx.Tx, *row) (save bool, err error)

// change edits a row in a transaction of its own. With hook set, that is on the application's pool,
// and a hook that is due runs in it.
func (o *op) change(ctx context.Context, key string, hook bool, fn edit) (*row, error) {
	var (
		r      *row
		before state.Reason
		run    hookRunner
	)
	work := func(ctx context.Context, tx *sqlx.Tx) (err error) {
		r, before, err = o.changeIn(ctx, tx, key, run, fn)
		return err
	}
	var err error
	if hook {
		run = o.hookLast
		err = o.s.lend(ctx, o.timeout, work)
	} else {
		err = o.s.own(ctx, work)
	}
	if err != nil {
		return nil, err
	}
	o.s.announce(ctx, r, before)
	if r.Due() {
		o.poke()
	}
	return r, nil
}

func (o *op) changeIn(ctx context.Context, tx *sqlx.Tx, key string, run hookRunner, fn edit) (*row, state.Reason, error) {
	r, err := o.s.sql.Lock(ctx, tx, o.name, key)
	if err != nil {
		return nil, "", err
	}
	before, wasFinal, wasDue := r.Attention, r.State.Final(), r.HookDue
	save, err := fn(ctx, tx, r)
	if err != nil || !save {
		return r, before, err
	}
	// The hook runs for a result that is new, or for an edit that has taken it over by clearing HookDue.
	hook := run != nil && o.hasHook && (!wasFinal && r.HookDue || wasDue && !r.HookDue)
	if hook {
		r.HookDue, r.NextAt, r.Token = false, time.Time{}, ""
	}
	if err := o.s.sql.Save(ctx, tx, r); err != nil || !hook {
		return r, before, err
	}
	return r, before, run(ctx, tx, r)
}

// How long a call's outcome is offered to a database that will not take it. After that the lease
// runs out and the operation is unknown.
const (
	recordPatience = 10 * time.Minute
	recordGrace    = 5 * time.Second // after the context has ended
)

// record stores what came of t's call, and reports whether it could. It may be repeated: the token shows whether an earlier try committed.
func (o *op) record(ctx context.Context, t *turn, re reply) bool {
	attempt := t.row.Attempts
	hook := o.hasHook && !t.direct && ctx.Err() == nil &&
		(re.finding == happened || re.finding == rejected || re.verdict.Class == retry.ClassPermanent)
	apply := func(ctx context.Context, tx *sqlx.Tx, r *row) (bool, error) {
		t.hooking.Store(hook)
		if r.Token == t.token {
			if _, err := o.weighReports(ctx, tx, r); err != nil {
				return false, err
			}
		}
		if r.Token == t.token && r.Calling() {
			o.called(r, re, t.token)
			if t.direct && r.Attention == state.OperationFailed {
				r.Attention = ""
			}
			return true, nil
		}
		n, err := o.s.sql.TokenEvents(ctx, tx, r, t.token)
		// With no event the claim never committed or, if the call was made, a failover lost it.
		if err != nil || n > 1 || n == 0 && re.finding == notCalled {
			return false, err
		}
		report(r, re, attempt, t.token)
		return true, nil
	}

	patience := recordPatience
	if t.direct {
		patience = o.lease
	}
	graced, cancel := wait.Grace(ctx, recordGrace)
	defer cancel()
	pause := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for start := time.Now(); ; hook = false {
		within := graced
		if hook {
			within = ctx // so that a slow hook leaves the grace to the result
		}
		r, err := o.change(within, t.row.Key, hook, apply)
		t.hooking.Store(false)
		gone := errors.Is(err, oncestore.ErrNoRecord)
		switch {
		case err == nil:
			t.row = r
			return true
		case gone && re.finding == notCalled:
			return false
		case hook: // the result must not be lost for the hook's sake
		case gone || time.Since(start) > patience || !pause.Sleep(graced):
			o.s.log.ErrorContext(ctx, "cannot record the outcome of a call; it will be unknown", "operation", o.name, "key", t.row.Key,
				"attempt", attempt, "succeeded", re.finding == happened, "cause", re.cause(), "reference", re.reference, "error", err)
			return false
		}
	}
}

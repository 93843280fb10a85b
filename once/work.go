package once

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/httpsem"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/retry"
)

// A turn is one worker's dealing with one row.
type turn struct {
	token string
	// began is from before the claim, so the deadline for sending comes no later than the database expects.
	began time.Time
	// direct is set for a caller of Do, who may hold the application's locks and so runs no hook.
	direct bool
	// released is whether the row's previous claim was given back.
	released bool
	// probe is whether the call tests a paused operation's target, and atRisk whether its key has been in doubt.
	probe, atRisk bool
	// renewed is from before the lease's last renewal. It is nil before the first, and the zero time once the lease is lost.
	renewed atomic.Pointer[time.Time]
	job     job
	row     *row
	before  state.Reason
	// hooking is set while the result's transaction has locked the row for the hook. A renewal would only wait for that.
	hooking atomic.Bool
}

func newTurn(direct bool) *turn { return &turn{token: rand.Text(), began: time.Now(), direct: direct} }

// leaseEnd is the earliest time at which t's lease can run out.
func (t *turn) leaseEnd(lease time.Duration) time.Time {
	return cmp.Or(t.renewed.Load(), &t.began).Add(lease)
}

// weighReports applies the late reports of a locked row. They come before anything else, since one may forbid a call.
func (o *op) weighReports(ctx context.Context, tx *sqlx.Tx, r *row) (bool, error) {
	reports, err := o.s.sql.TakeReports(ctx, tx, r)
	for _, late := range reports {
		o.weigh(r, late)
	}
	return len(reports) > 0, err
}

// takeRow decides what t does with a due row that tx has locked, and saves that.
func (o *op) takeRow(ctx context.Context, tx *sqlx.Tx, t *turn, r *row) error {
	t.row, t.before, t.released = r, r.Attention, r.Cause == oncestore.CauseReleased
	weighed, err := o.weighReports(ctx, tx, r)
	if err != nil {
		return err
	}
	// A report makes a row due, which must not cut short the wait before its next attempt.
	if weighed && r.State == state.RetryableFailed && r.Attention == "" && len(r.Events) == 0 {
		r.NextAt = r.Now.Add(backoff(o.policy.BaseWait, o.policy.MaxWait, r.RoundAttempts))
	}
	switch {
	case !r.Due():
	case r.Waiting():
		if r.Owner = o.owner; !o.mayAttempt(r) {
			break
		}
		if err := o.readInput(r); err != nil {
			response := text.Storable(err.Error(), oncestore.MaxResponse)
			o.stop(r, oncestore.Event{Actor: oncestore.Worker, Cause: string(state.OperationBadInput), Response: response}, state.OperationBadInput)
			break
		}
		held, err := o.holdBack(ctx, tx, t)
		if err != nil || held && !weighed {
			return err
		}
		if !held {
			t.atRisk = r.AtRisk()
			t.job = o.take(r, t.token)
		}
	case t.direct && !r.Calling():
	case r.HookDue && o.readResult(r) != nil: // as when a person mistyped it
		r.Attention, r.NextAt = cmp.Or(r.Attention, state.OperationBadResult), time.Time{}
	default:
		t.job = o.take(r, t.token)
	}
	return o.s.sql.Save(ctx, tx, r)
}

// taken is told how the transaction that took t's row ended. If it failed, it may still have committed.
// Then the claim is given back, which does nothing if there was none.
func (o *op) taken(ctx context.Context, t *turn, err error) error {
	switch {
	case err == nil && t.row != nil:
		o.s.announce(ctx, t.row, t.before)
	case err != nil && t.job == callJob:
		o.record(ctx, t, reply{finding: notCalled, err: err})
	}
	return err
}

// perform does t's job. Afterwards t.row is the latest that is known of the row.
func (o *op) perform(ctx context.Context, t *turn) error {
	if t.job == budgetJob {
		if err := o.pay(ctx, t); err != nil {
			return err
		}
	}
	switch t.job {
	case callJob:
		o.attempt(ctx, t)
	case lookupJob:
		return o.lookUp(ctx, t)
	case hookJob:
		return o.runHook(ctx, t)
	}
	return nil
}

// pay asks the budget for a retry, between two transactions, since a shared budget needs a connection.
func (o *op) pay(ctx context.Context, t *turn) error {
	var (
		shortfall time.Duration
		paid      bool
	)
	err := guard.Call("the retry budget's ledger", func() error {
		shortfall, paid = o.policy.Budget.Withdraw(ctx)
		return nil
	})
	if f, ok := errors.AsType[*guard.Failure](err); ok {
		o.s.log.ErrorContext(ctx, "cannot ask the retry budget; the retry waits", "operation", o.name, "error", f.Summary, "stack", f.Stack)
	}
	t.job, t.began = noJob, time.Now()
	return o.taken(ctx, t, o.s.own(ctx, func(ctx context.Context, tx *sqlx.Tx) error {
		r, err := o.s.sql.Lock(ctx, tx, o.name, t.row.Key)
		if err != nil {
			return err
		}
		t.row, t.before = r, r.Attention
		switch {
		case r.Token != t.token || r.Reports:
			return nil
		case paid:
			t.job = o.claim(r, t.token)
		default:
			o.unpaid(r, shortfall)
		}
		return o.s.sql.Save(ctx, tx, r)
	}))
}

// attempt makes the call that t has claimed, and records what came of it.
func (o *op) attempt(ctx context.Context, t *turn) {
	r, deadline := t.row, t.began.Add(o.timeout)
	stopRenewing := o.keepLease(ctx, t, deadline)

	traced, done := o.begin(ctx, r, "call")
	call, began := o.call(r), time.Now()
	o.calls.with(func() { o.calls.recent.begin(began) })
	re := reply{finding: notCalled, err: traced.Err()}
	if re.err == nil && wait.Passed(earliest(deadline, t.leaseEnd(o.lease))) {
		re.err = errors.New("the timeout or the lease passed before the call could begin")
		if t.released { // free only once, or a timeout shorter than a commit would go round for ever
			re.finding, re.verdict = notApplied, retry.Verdict{Class: retry.ClassRetryable}
		}
	}
	if re.err == nil {
		if r.RoundAttempts == 1 {
			o.policy.Budget.Deposit()
		}
		re = o.ask(traced, call, Call{Key: Key(r.Key), Deduplicated: o.repeatable(r)}, deadline)
		re.classify(o.policy)
		if traced.Err() != nil && re.finding == notApplied && re.verdict.Class != retry.ClassPermanent && re.verdict.After == 0 {
			re.finding = notCalled // a shutdown that stopped it in time costs no attempt
		}
	}
	ended := endedCall{sign: signOf(re), cause: re.cause(), claimedAt: r.Now, probe: t.probe, again: t.atRisk}
	if ended.sign == unanswered && !t.direct && ctx.Err() != nil {
		ended.sign = noSign // our own shutdown cut it short
	}
	o.calls.with(func() { o.calls.recent.end(ended, time.Since(began)) })
	done(re.err)
	recorded := o.record(traced, t, re)
	stopRenewing()
	if recorded {
		o.noteCall(ctx, t.row, ended)
	}
	if ended.lengthensStreak() {
		o.calls.with(func() { o.calls.recent.unstored-- })
	}
}

// ask runs the application's Call or Lookup.
func (o *op) ask(ctx context.Context, fn func(context.Context) reply, c Call, deadline time.Time) reply {
	c.Operation = o.name
	ctx, cancel := context.WithDeadline(context.WithValue(httpsem.WithHistory(ctx), callKey{}, c), deadline)
	defer cancel()
	return fn(ctx)
}

var errHooking = errors.New("the hook has the row")

// keepLease renews a lease until stop is called or the lease is lost. The call goes on even then: the
// row's quiet time already allows for it, and its answer is worth having.
func (o *op) keepLease(ctx context.Context, t *turn, deadline time.Time) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	key, token, began := t.row.Key, t.token, t.began
	renew := func(limited context.Context) error {
		if t.hooking.Load() {
			return errHooking
		}
		held, asked := true, time.Now()
		_, err := o.change(limited, key, false, func(_ context.Context, _ *sqlx.Tx, r *row) (bool, error) {
			if held = r.Token == token; held {
				o.renew(r, time.Since(deadline) > o.allowance)
			}
			return held, nil
		})
		if !held {
			t.renewed.Store(&time.Time{})
			cancel()
		} else if err == nil {
			t.renewed.Store(&asked)
		}
		if err != nil && ctx.Err() == nil {
			o.s.log.WarnContext(ctx, "cannot renew an operation's lease", "operation", o.name, "key", key, "error", err)
		}
		return err
	}
	var renewer sync.WaitGroup
	renewer.Go(func() { wait.Renew(ctx, began, o.lease/3, renew) })
	return func() {
		cancel()
		renewer.Wait()
	}
}

func (o *op) lookUp(ctx context.Context, t *turn) error {
	ctx, done := o.begin(ctx, t.row, "lookup")
	re := o.ask(ctx, o.lookup(t.row), Call{Key: Key(t.row.Key), Lookup: true}, time.Now().Add(o.timeout))
	done(re.err)
	defer o.noteLookup(ctx, t.row, re)
	apply := func(_ context.Context, _ *sqlx.Tx, r *row) (bool, error) {
		if r.Reports {
			return false, nil // they come first, and the row is due
		}
		o.lookedUp(r, re, t.token, t.row.Now)
		return true, nil
	}
	if o.hasHook && (re.finding == happened || re.finding == rejected) {
		if _, err := o.change(ctx, t.row.Key, true, apply); err == nil {
			return nil
		}
	}
	_, err := o.change(ctx, t.row.Key, false, apply)
	return err
}

func (o *op) runHook(ctx context.Context, t *turn) error {
	traced, done := o.begin(ctx, t.row, "hook")
	ran := false
	_, failure := o.change(traced, t.row.Key, true, func(_ context.Context, _ *sqlx.Tx, r *row) (bool, error) {
		ran = r.Token == t.token && r.HookDue
		r.HookDue = r.HookDue && !ran
		return ran, nil
	})
	done(failure)
	if failure == nil {
		return nil
	}
	free := !ran || ctx.Err() != nil
	ctx, cancel := wait.Grace(ctx, recordGrace)
	defer cancel()
	_, err := o.change(ctx, t.row.Key, false, func(_ context.Context, _ *sqlx.Tx, r *row) (bool, error) {
		if r.Token != t.token {
			return false, nil
		}
		r.Token, r.NextAt = "", r.Now.Add(backoff(o.policy.BaseWait, o.policy.MaxWait, r.Checks))
		if free {
			r.Checks--
			return true, nil
		}
		r.Note(oncestore.Event{
			Actor: oncestore.Worker, Cause: string(state.OperationHookFailed), Wait: r.NextAt.Sub(r.Now),
			Response: text.Storable(failure.Error(), oncestore.MaxResponse),
		})
		if r.Checks >= maxHookRuns {
			o.takeHook(r, "")
		}
		return true, nil
	})
	return err
}

package once

import (
	"context"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/history"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
	"github.com/postroom/postroom/retry"
)

// call makes the call that j has leased, and records what came of it.
func (j *job) call(ctx context.Context) {
	o, r := j.op, j.row
	lease := j.keepLease(ctx)
	traced, done := o.begin(ctx, r, "call")
	// Decoding is stuck only once the context or the timeout has ended, and then sendInTime sends nothing.
	call, misfit, _ := j.prepare(traced, o.call, lease.deadline)
	began := time.Now()
	o.calls.begin(began)
	re := decide.Reply{Finding: decide.NotCalled, BadInput: true, Err: misfit}
	if misfit == nil {
		re = j.sendInTime(traced, call, lease)
	}
	ended := o.rules.EndCall(r, j.step, re, !j.caller && ctx.Err() != nil)
	o.calls.end(ended, time.Since(began))
	defer o.calls.stored(ended)
	done(re.Err)
	var offerNext func() (*job, *oncestore.Taker)
	if re.Finding == decide.Happened && o.hook == nil && !r.InOutage {
		offerNext = j.offerNext
	}
	recorded := j.record(traced, re, offerNext)
	lease.stop()
	if recorded && ended.ChangesOutage(j.row) {
		o.updateOutage(ctx, func(out oncestore.Outage) oncestore.Outage { return decide.OutageAfterCall(out, ended) })
	}
}

// sendInTime sends nothing once the timeout or the lease may have run out, or a failover may have lost the lease.
func (j *job) sendInTime(ctx context.Context, call func(context.Context) decide.Reply, lease *leaseKeeper) decide.Reply {
	o := j.op
	if err := ctx.Err(); err != nil {
		return decide.Reply{Finding: decide.NotCalled, Err: err}
	}
	if r, now := j.row, time.Now(); !o.s.gate.witness(witnessed{
		oncestore.Lease{Name: r.Name, Key: r.Key, Token: j.token}, r.History.Incarnation, now, j.began.Add(o.retention),
	}, j.began) {
		return decide.Reply{Finding: decide.NotCalled, Err: history.ErrChanged}
	}
	if call == nil || wait.Passed(decide.Earliest(lease.deadline, lease.end())) {
		re := decide.Reply{Finding: decide.NotCalled, Err: errors.New("the timeout or the lease passed before the call could begin")}
		if j.step.Released { // free only once, or a timeout shorter than a commit would go round for ever
			re.Finding, re.Verdict = decide.NotApplied, retry.Verdict{Class: retry.ClassRetryable}
		}
		return re
	}
	if j.row.RoundAttempts == 1 {
		o.rules.Policy.Budget.Deposit()
	}
	re := j.send(ctx, call, Call{Key: Key(j.row.Key), Deduplicated: o.rules.Repeatable(j.row)}, lease.deadline)
	re.Classify(o.rules.Policy)
	if ctx.Err() != nil && re.Finding == decide.NotApplied && re.Verdict.Class != retry.ClassPermanent && re.Verdict.After == 0 {
		re.Finding = decide.NotCalled // a shutdown that stopped it in time costs no attempt
	}
	return re
}

// How long a call's outcome is offered to a database that will not take it. After that the lease
// runs out and the operation is unknown.
const (
	recordPatience = 10 * time.Minute
	recordGrace    = 5 * time.Second // after the context has ended
)

// record stores what came of j's call, and reports whether it could.
//
// With offerNext, the first try also takes the worker's next row. That is one commit, so a crash leaves
// no more calls in doubt than there are workers.
func (j *job) record(ctx context.Context, re decide.Reply, offerNext func() (*job, *oncestore.Taker)) bool {
	o, attempt := j.op, decide.Attempt{Token: j.token, Number: j.row.Attempts, Caller: j.caller && !j.callerGone.Load()}
	re = re.Plain()
	hook := o.hook != nil && !j.caller && ctx.Err() == nil && re.MayFinish()
	update := oncestore.Update{Key: j.row.Key, Token: j.token, Apply: func(r *row) bool {
		j.inHook.Store(hook)
		return o.rules.AfterCall(r, attempt, re)
	}}

	if offerNext != nil {
		j.next, update.Then = offerNext()
	}

	patience := recordPatience
	if j.caller {
		patience = o.rules.Lease
	}
	graced, cancel := wait.Grace(ctx, recordGrace)
	defer cancel()
	pause := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for start := time.Now(); ; hook = false {
		within := graced
		if hook {
			within = ctx // so that a slow hook leaves the grace to the result
		}
		r, err := j.update(within, update, hook)
		j.inHook.Store(false)
		if update.Then != nil {
			defer j.next.afterTake(ctx, err) //nolint:gocritic // it happens once, and the success comes first
			if update.Then = nil; err != nil || j.next.row == nil {
				j.next = nil
			}
		}
		gone := errors.Is(err, oncestore.ErrNoRecord)
		switch {
		case err == nil:
			j.row = r
			return true
		case gone && re.Finding == decide.NotCalled:
			return false
		case hook: // the result must not be lost for the hook's sake
		case gone || time.Since(start) > patience || !pause.Sleep(graced):
			o.s.log.ErrorContext(ctx, "cannot record the outcome of a call; it will be unknown", "operation", o.name, "key", j.row.Key,
				"attempt", attempt.Number, "succeeded", re.Finding == decide.Happened, "cause", re.Cause(), "reference", re.Reference, "error", err)
			return false
		}
	}
}

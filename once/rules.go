package once

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

// rules decides, without I/O, what becomes of a locked row.
//
// Invariant NoBlindRetry: claim is the only way to a call, and takes a row that is in doubt only if
// repeatable says so. Doubt is lifted only by a final answer, by lookedUp after the row's quiet time,
// by the worker that made the only attempt, or by a person.
type rules struct {
	owner                                    string
	policy                                   retry.Policy
	timeout, allowance, window, lease        time.Duration
	resultTimeout, lookupWait, escalateAfter time.Duration
	manual, hasLookup, hasHook               bool
}

// A job is what a worker does, outside the transaction, with a row that it has taken.
type job int

const (
	noJob job = iota
	callJob
	budgetJob
	lookupJob
	hookJob
)

const (
	maxLookupWait = 10 * time.Minute
	maxHookRuns   = 10
	// Lookups go on for as long as a row is unknown; only the first few of them enter its history.
	maxLookupNotes = 10
)

// take decides what a due row needs. A job is fenced by token, and the row falls due again if its worker dies.
func (u rules) take(r *row, token string) job {
	r.Owner = u.owner
	switch {
	case r.Calling():
		u.expire(r)
	case r.State == state.Processing && !r.Now.Before(r.ResultBy):
		u.doubt(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseResultOverdue})
	case r.State == state.Processing && !u.hasLookup:
		r.NextAt = r.ResultBy
	case r.State == state.Processing, r.State == state.Unknown:
		return u.takeLookup(r, token)
	case r.State.Final():
		return u.takeHook(r, token)
	case !u.mayAttempt(r):
	case r.RoundAttempts > 0 && u.policy.Budget != nil:
		r.Token, r.NextAt = token, r.Now.Add(u.lease)
		return budgetJob
	default:
		return u.claim(r, token)
	}
	return noJob
}

// repeatable reports whether a call begun now would be dropped as a repeat, however late it lands.
func (u rules) repeatable(r *row) bool {
	return u.window > 0 && !u.manual && !r.Accepted && r.Now.Add(u.timeout+u.allowance).Before(r.DedupUntil)
}

// mayAttempt reports whether a waiting row may be attempted, and otherwise stops it.
func (u rules) mayAttempt(r *row) bool {
	limit, stop := u.policy.Limit(failureOf(r, nil))
	switch {
	case r.Attention != "":
		r.NextAt = time.Time{}
	case r.InDoubt && !u.repeatable(r):
		u.doubt(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseWindowClosed})
	case !r.Now.Before(limit):
		u.stop(r, oncestore.Event{Actor: oncestore.Worker, Cause: string(stop)}, state.OperationLimit)
	default:
		return true
	}
	return false
}

func failureOf(r *row, err error) retry.Failure {
	return retry.Failure{Err: err, Attempt: max(r.RoundAttempts, 1), Now: r.Now, First: r.RoundAt, Deadline: r.Deadline, Jitter: rand.Float64()}
}

func (u rules) claim(r *row, token string) job {
	if !u.mayAttempt(r) {
		return noJob
	}
	if r.Attempts == 0 {
		r.DedupUntil = r.Now.Add(u.window)
	}
	if r.RoundAttempts == 0 {
		r.RoundAt = r.Now
	}
	r.Attempts, r.RoundAttempts, r.Sent = r.Attempts+1, r.RoundAttempts+1, r.Sent+1
	r.Move(state.Processing, oncestore.Event{Actor: oncestore.Worker, Token: token})
	r.Token, r.NextAt, r.Reference = token, r.Now.Add(u.lease), ""
	r.QuietAt = latest(r.QuietAt, r.Now.Add(u.timeout+u.allowance))
	return callJob
}

// unpaid puts off a retry for which the budget had nothing. That costs no attempt.
func (u rules) unpaid(r *row, wait time.Duration) {
	limit, _ := u.policy.Limit(failureOf(r, nil))
	r.Checks++
	next := r.Now.Add(wait + backoff(u.policy.BaseWait, u.policy.MaxWait, r.Checks))
	if u.policy.StopOnEmptyBudget || !r.Now.Add(wait).Before(limit) {
		u.stop(r, oncestore.Event{Actor: oncestore.Worker, Cause: string(retry.StopBudget)}, state.OperationLimit)
		return
	}
	r.Token, r.NextAt, r.Cause = "", earliest(next, limit), string(retry.StopBudget)
}

// renew extends the lease of a call that is still running. One that outlives its timeout may yet
// send, so its quiet time moves too.
func (u rules) renew(r *row, overdue bool) {
	r.NextAt, r.QuietAt = r.Now.Add(u.lease), latest(r.QuietAt, r.Now.Add(u.allowance))
	if overdue {
		r.Attention = state.OperationOverdue
	}
}

func (u rules) expire(r *row) {
	u.doubt(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseLeaseExpired})
	if d := u.policy.Next(failureOf(r, errAgain)); u.repeatable(r) && d.Stop == "" {
		u.again(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseDeduplicated}, d.Wait)
	}
}

var errAgain = retry.Retryable(errors.New("safe to repeat"))

// called applies the reply to the call that holds the row.
func (u rules) called(r *row, re reply, token string) {
	e := re.event(oncestore.Worker)
	e.Token = token
	switch re.finding {
	case happened, unstorable, rejected:
		u.settle(r, re, e)
	case accepted:
		r.Note(e)
		r.Learn(e.Reference, e.Response)
		r.Accepted, r.InDoubt, r.Token, r.Attention, r.Cause = true, true, "", "", e.Cause
		r.ResultBy = r.Now.Add(u.resultTimeout)
		u.nextLookup(r)
	case notCalled:
		u.again(r, e, 0)
		r.Attempts, r.RoundAttempts, r.Sent = r.Attempts-1, r.RoundAttempts-1, r.Sent-1
		if r.RoundAttempts == 0 {
			r.RoundAt = time.Time{}
		}
	case notApplied:
		r.Sent--
		u.failed(r, re, e)
	default:
		r.InDoubt, r.QuietAt = true, latest(r.QuietAt, r.Now.Add(u.allowance))
		u.failed(r, re, e)
	}
}

func (u rules) failed(r *row, re reply, e oncestore.Event) {
	policy, f := u.policy, failureOf(r, errors.New("classified"))
	policy.Classifiers = []retry.Classifier{func(error) retry.Verdict { return re.verdict }}
	f.Repeatable = u.repeatable(r)
	d := policy.Next(f)
	switch {
	case d.Stop == retry.StopNeedsPerson:
		u.doubt(r, e)
		r.Attention, r.NextAt = state.OperationReview, time.Time{}
	case r.InDoubt && (!f.Repeatable || d.Stop == retry.StopPermanent):
		u.doubt(r, e)
	case d.Stop == retry.StopPermanent:
		u.finish(r, state.PermanentFailed, e)
	case d.Stop != "":
		e.Response, e.Cause = e.Cause+": "+e.Response, string(d.Stop)
		u.stop(r, e, state.OperationLimit)
	default:
		u.again(r, e, d.Wait)
	}
}

func (u rules) again(r *row, e oncestore.Event, wait time.Duration) {
	e.Wait = wait
	r.Move(state.RetryableFailed, e)
	r.NextAt = r.Now.Add(wait)
}

// stop ends the retries. It is not a permanent failure, on which the application would act, since a person may reopen it.
func (u rules) stop(r *row, e oncestore.Event, why state.Reason) {
	switch {
	case r.InDoubt:
		u.doubt(r, e)
		return
	case r.State == state.RetryableFailed:
		r.Note(e)
		r.Learn(e.Reference, e.Response)
		r.Token, r.NextAt, r.Cause = "", time.Time{}, e.Cause
	default:
		r.Move(state.RetryableFailed, e)
	}
	r.Attention = why
}

func (u rules) finish(r *row, to state.State, e oncestore.Event) {
	overlap := r.Overlap
	r.Move(to, e)
	r.Response = e.Response
	if overlap {
		r.Attention = state.OperationRepeated
	}
	switch {
	case u.hasHook || r.Hooked:
		r.HookDue, r.NextAt = true, r.Now
	case to == state.PermanentFailed && e.Actor != oncestore.Webhook:
		r.Attention = state.OperationFailed // until a caller hears of it
	}
}

func (u rules) takeHook(r *row, token string) job {
	r.NextAt = time.Time{}
	switch {
	case !r.HookDue || r.Attention == state.OperationHookFailed:
	case !u.hasHook && !r.Hooked:
		r.HookDue = false
	case !u.hasHook && r.Now.Sub(r.ChangedAt) < u.escalateAfter:
		// In a rolling deploy a newer replica has the hook. The row stays due to whichever looks next.
		r.NextAt = r.Now.Add(min(max(r.Now.Sub(r.ChangedAt)/4, 10*time.Millisecond), 5*time.Second))
	case !u.hasHook || r.Checks >= maxHookRuns:
		if r.Attention == "" {
			r.Attention = state.OperationHookFailed
		}
	default:
		// Counted beforehand, so that a hook that kills its process is counted too.
		r.Token, r.NextAt, r.Checks = token, r.Now.Add(u.timeout+u.lease), r.Checks+1
		return hookJob
	}
	return noJob
}

// backoff doubles from base to limit, and draws from the upper half.
func backoff(base, limit time.Duration, n int) time.Duration {
	d := base
	for ; n > 1 && d < limit; n-- {
		d += min(d, limit-d)
	}
	return d/2 + rand.N(d/2+1)
}

// earliest ignores a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

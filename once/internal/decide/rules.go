// Package decide holds the rules that say what becomes of an operation's locked row. It does no I/O and reads no clock.
// Nor does it run users' code, since other keys may share the row's transaction.
//
// Invariant NoBlindRetry: leaseCall is the only way to a call, and takes a row that is in doubt only if
// [Rules.Repeatable] says so. Doubt is lifted only by a final answer, by a lookup after the row's quiet time,
// by the worker that made the only attempt, or by a person.
//
// What each file decides:
//
//   - rules.go: the settings, and the transitions that the other files share.
//   - reply.go: what a reply shows about the effect.
//   - take.go: what a due row needs.
//   - call.go, lookup.go, hook.go: what follows a call, a lookup and a hook.
//   - answer.go, report.go: what follows a final answer from anyone, and a late report.
//   - loss.go: what a loss of history means for a row.
//   - outage.go, recent.go: when calls pause, and when a probe goes.
package decide

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

type row = oncestore.Row

// Rules are one operation's settings. See once.Spec for their meaning.
type Rules struct {
	Owner                                    string
	Policy                                   retry.Policy
	Timeout, Allowance, DedupWindow, Lease   time.Duration
	ResultTimeout, LookupWait, EscalateAfter time.Duration
	ManualResend, HasLookup, HasHook         bool
}

// Repeatable reports whether a call begun now would be dropped as a repeat, however late it lands.
func (u Rules) Repeatable(r *row) bool {
	return u.DedupWindow > 0 && !u.ManualResend && !r.Accepted && r.Now.Add(u.Timeout+u.Allowance).Before(r.DedupUntil)
}

func failureOf(r *row, err error) retry.Failure {
	return retry.Failure{Err: err, Attempt: max(r.RoundAttempts, 1), Now: r.Now, First: r.RoundAt, Deadline: r.Deadline, Jitter: rand.Float64()}
}

var errSafeToRepeat = retry.Retryable(errors.New("safe to repeat"))

// markUnknown makes a row unknown.
func (u Rules) markUnknown(r *row, e oncestore.Event) {
	r.InDoubt = true
	r.Move(state.Unknown, e)
	if u.HasLookup {
		r.NextAt = r.Now
	} else {
		r.Attention = unknownReason(r)
	}
}

// markInDoubt puts an unfinished row in doubt, whatever its state.
func (u Rules) markInDoubt(r *row, e oncestore.Event) {
	switch {
	case r.State == state.Unknown || r.State == state.Processing && e.Actor != oncestore.Worker:
		r.InDoubt = true
		r.Note(e)
		r.Learn(e.Reference, e.Response)
		if r.DoubtedByLoss() { // this doubt is not one that clearing the loss may lift
			r.Cause = e.Cause
			listAnew(r)
		}
	case r.State == state.Processing:
		u.markUnknown(r, e)
	default:
		e.Actor = oncestore.Reconciler
		u.markUnknown(r, e)
	}
}

// markNotApplied lifts the doubt from an unknown row.
func (u Rules) markNotApplied(r *row, e oncestore.Event) {
	r.InDoubt = false
	switch d := u.Policy.Next(failureOf(r, errSafeToRepeat)); {
	case r.DoubtedByLoss():
		u.liftLoss(r, e)
	case u.ManualResend:
		u.stop(r, e, state.OperationResend)
	case d.Stop != "":
		e.Cause = string(d.Stop)
		u.stop(r, e, state.OperationLimit)
	default:
		u.retryAfter(r, e, d.Wait)
	}
}

func (u Rules) retryAfter(r *row, e oncestore.Event, wait time.Duration) {
	e.Wait = wait
	r.Move(state.RetryableFailed, e)
	r.NextAt = r.Now.Add(wait)
}

// stop ends the retries. It is not a permanent failure, on which the application would act, since a person may reopen it.
func (u Rules) stop(r *row, e oncestore.Event, why state.Reason) {
	switch {
	case r.InDoubt:
		u.markUnknown(r, e)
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

func (u Rules) finish(r *row, to state.State, e oncestore.Event) {
	overlap := r.Overlap
	r.Move(to, e)
	r.Response = e.Response
	if overlap {
		r.Attention = state.OperationRepeated
	}
	switch {
	case u.HasHook || r.Hooked:
		r.HookDue, r.NextAt = true, r.Now
	case to == state.PermanentFailed && e.Actor != oncestore.Webhook:
		r.Attention = state.OperationFailed // until a caller hears of it
	}
}

// backoff doubles from base to limit, and draws from the upper half.
func backoff(base, limit time.Duration, n int) time.Duration {
	d := doubled(base, limit, n)
	return d/2 + rand.N(d/2+1)
}

func doubled(base, limit time.Duration, n int) time.Duration {
	d := base
	for ; n > 1 && d < limit; n-- {
		d += min(d, limit-d)
	}
	return d
}

// Earliest returns the earlier time, and ignores a zero one.
func Earliest(a, b time.Time) time.Time {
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

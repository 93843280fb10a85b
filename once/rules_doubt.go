package once

import (
	"errors"
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// doubt makes a row unknown.
func (u rules) doubt(r *row, e oncestore.Event) {
	r.InDoubt = true
	r.Move(state.Unknown, e)
	if u.hasLookup {
		r.NextAt = r.Now
	} else {
		r.Attention = state.OperationUnknown
	}
}

func (u rules) takeLookup(r *row, token string) job {
	if r.State == state.Unknown && r.Attention == "" && (!u.hasLookup || !r.Now.Before(r.ChangedAt.Add(u.escalateAfter))) {
		r.Attention = state.OperationUnknown
	}
	// The other reasons are for a person alone. The target may have forgotten an old task too.
	if !u.hasLookup || r.Attention != "" && r.Attention != state.OperationUnknown {
		r.NextAt = time.Time{}
		return noJob
	}
	r.Token, r.NextAt, r.Checks = token, r.Now.Add(u.timeout+u.lease), r.Checks+1
	return lookupJob
}

func (u rules) nextLookup(r *row) {
	r.Token, r.NextAt = "", r.ResultBy
	if !u.hasLookup {
		return
	}
	r.NextAt = earliest(r.NextAt, r.Now.Add(backoff(u.lookupWait, maxLookupWait, r.Checks)))
	if r.State == state.Unknown && r.Attention == "" {
		r.NextAt = earliest(r.NextAt, r.ChangedAt.Add(u.escalateAfter))
	}
}

// lookedUp applies the reply to a lookup that was taken, under token, at began.
func (u rules) lookedUp(r *row, re reply, token string, began time.Time) {
	e := re.event(oncestore.Lookup)
	// It is when the lookup began that counts: a request may land between the target's answer and now.
	quiet := !began.Before(r.QuietAt)
	switch {
	case re.finding == happened || re.finding == unstorable:
		u.told(r, re, e, r.Attempts)
		return
	case r.Token != token:
		return
	case re.finding == rejected && (aboutLatest(r, re.reference) || quiet && !r.Accepted):
		u.settle(r, re, e)
		return
	case re.finding == accepted:
		r.Accepted = true
		r.Learn(e.Reference, "")
	case errors.Is(re.err, ErrNotFound):
		e.Cause = oncestore.CauseNotFound
		// A target that accepted the request and now knows nothing of it is not to be believed.
		if quiet && !r.Accepted {
			u.disproved(r, e)
			return
		}
	case re.finding != rejected:
		e.Cause = oncestore.CauseLookupFailed
	}
	if r.Checks <= maxLookupNotes {
		r.Note(e)
	}
	u.nextLookup(r)
	if !quiet && !r.Accepted {
		r.NextAt = earliest(r.NextAt, r.QuietAt)
	}
}

// disproved lifts the doubt from an unknown row.
func (u rules) disproved(r *row, e oncestore.Event) {
	r.InDoubt = false
	switch d := u.policy.Next(failureOf(r, errAgain)); {
	case u.manual:
		u.stop(r, e, state.OperationResend)
	case d.Stop != "":
		e.Cause = string(d.Stop)
		u.stop(r, e, state.OperationLimit)
	default:
		u.again(r, e, d.Wait)
	}
}

// aboutLatest reports whether a rejection speaks for every attempt that may have taken effect.
// After a reopening, a stale one must not fail an attempt that is going to succeed.
func aboutLatest(r *row, reference string) bool {
	if reference != "" && r.Reference != "" {
		return reference == r.Reference
	}
	return r.Sent <= 1
}

// rejectionStands reports whether a rejection ends an unfinished row. If nothing has reached the target, it cannot be stale.
// After a reopening it is taken for a repeat of the one that the person has overruled.
func rejectionStands(r *row, reference string) bool {
	if r.Waiting() && r.Sent == 0 && !r.InDoubt {
		return true
	}
	return r.Cause != string(state.Reopen) && aboutLatest(r, reference)
}

// settle gives an unfinished row the target's final answer.
func (u rules) settle(r *row, re reply, e oncestore.Event) {
	switch re.finding {
	case happened:
		r.Result = re.result
		u.finish(r, state.Succeeded, e)
	case rejected:
		u.finish(r, state.PermanentFailed, e)
	default:
		u.suspect(r, e)
		r.Accepted = true
		if r.State == state.Unknown {
			r.Attention, r.NextAt, r.Token = state.OperationBadResult, time.Time{}, ""
		}
	}
}

// suspect puts an unfinished row in doubt, whatever its state.
func (u rules) suspect(r *row, e oncestore.Event) {
	switch {
	case r.State == state.Unknown || r.State == state.Processing && e.Actor != oncestore.Worker:
		r.InDoubt = true
		r.Note(e)
		r.Learn(e.Reference, e.Response)
	case r.State == state.Processing:
		u.doubt(r, e)
	default:
		e.Actor = oncestore.Reconciler
		u.doubt(r, e)
	}
}

// told applies a final answer, about the given attempt, from anyone but the holder of the lease.
// It may be a repeat, or out of order. A finished row keeps its state, for the application has acted on it.
func (u rules) told(r *row, re reply, e oncestore.Event, attempt int) {
	success := re.finding != rejected
	if !r.State.Final() && (success || rejectionStands(r, re.reference)) {
		u.settle(r, re, e)
		return
	}
	var why state.Reason
	known := re.reference != "" && r.Reference != ""
	switch {
	case !r.State.Final():
	case success && r.State == state.PermanentFailed:
		why = state.OperationContradiction
	case success && known && re.reference != r.Reference,
		success && !known && overtaken(r, attempt):
		why = state.OperationRepeated
	case !success && r.State == state.Succeeded && aboutLatest(r, re.reference):
		why = state.OperationContradiction
	}
	if why != "" {
		r.Attention, r.Cause, e.Cause, e.Result = why, string(why), string(why), re.result
	}
	r.Note(e)
}

// overtaken reports whether a later attempt may have reached a target that would not take it for a repeat.
func overtaken(r *row, attempt int) bool {
	return attempt < r.Attempts && r.Sent > 1 && !r.QuietAt.Before(r.DedupUntil)
}

// report keeps what a worker learnt after it lost its lease. The state is not that worker's to change.
func report(r *row, re reply, attempt int, token string) {
	e := re.event(oncestore.Worker)
	e.Attempt, e.Token, e.Result, e.Report = attempt, token, re.result, string(re.finding)
	if re.finding == mayHaveHappened {
		e.Report = reportOfDoubt
	}
	r.Note(e)
	r.Reports = true
}

// weigh applies a late report.
func (u rules) weigh(r *row, late oncestore.Event) {
	re := reply{finding: finding(late.Report), result: late.Result, reference: late.Reference}
	e := oncestore.Event{
		Actor: oncestore.Reconciler, Attempt: late.Attempt, Cause: oncestore.CauseLateReport,
		Reference: late.Reference, Response: late.Response,
	}
	only := r.State == state.Unknown && late.Attempt == r.Attempts && r.Sent == 1 && !r.Accepted
	if !r.State.Final() && re.finding != rejected && re.finding != notApplied && re.finding != notCalled {
		r.Overlap = r.Overlap || overtaken(r, late.Attempt)
	}
	switch re.finding {
	case happened, unstorable:
		u.told(r, re, e, late.Attempt)
	case rejected:
		if only {
			u.settle(r, re, e)
		}
	case notApplied, notCalled:
		if only {
			r.Sent--
			if re.finding == notCalled {
				r.RoundAttempts--
			}
			u.disproved(r, e)
		}
	default:
		u.lateDoubt(r, re, e)
	}
}

// lateDoubt applies a late report of a call that may have happened. Its worker may have been paused, and have
// sent after everyone thought that it could not.
func (u rules) lateDoubt(r *row, re reply, e oncestore.Event) {
	if !r.State.Final() {
		r.QuietAt = latest(r.QuietAt, r.Now.Add(u.allowance))
		r.Accepted = r.Accepted || re.finding == accepted
		if r.State != state.RetryableFailed || !r.InDoubt || !u.repeatable(r) {
			u.suspect(r, e)
		}
		return
	}
	// If the result speaks for this very attempt, the doubt is answered. Otherwise a person must check.
	answered := e.Attempt == r.Attempts && (r.State == state.Succeeded || r.Cause != string(state.Resolve))
	if !answered {
		re.finding = happened
		u.told(r, re, e, e.Attempt)
	}
}

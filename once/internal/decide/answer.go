package decide

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// AfterWebhook applies the answer in a webhook. It returns false, and changes nothing, if that must wait for a running call.
func (u Rules) AfterWebhook(r *row, re Reply) bool {
	// A running call has yet to store its reference, so a rejection may be about something else, and the call can still succeed.
	if re.Finding == Rejected && r.Calling() && !r.Due() {
		return false
	}
	u.applyReports(r)
	u.applyAnswer(r, re, re.event(oncestore.Webhook), r.Attempts)
	return true
}

// applyAnswer applies a final answer, about the given attempt, from anyone but the holder of the lease.
// It may be a repeat, or out of order. A finished row keeps its state, for the application has acted on it.
func (u Rules) applyAnswer(r *row, re Reply, e oncestore.Event, attempt int) {
	success := re.Finding != Rejected
	if !r.State.Final() && (success || rejectionStands(r, re.Reference)) {
		u.settle(r, re, e)
		return
	}
	var why state.Reason
	known := re.Reference != "" && r.Reference != ""
	switch {
	case !r.State.Final():
	case success && r.State == state.PermanentFailed:
		why = state.OperationContradiction
	case success && known && re.Reference != r.Reference,
		success && !known && overtaken(r, attempt):
		why = state.OperationRepeated
	case !success && r.State == state.Succeeded && aboutLatest(r, re.Reference):
		why = state.OperationContradiction
	}
	if why != "" {
		r.Attention, r.Cause, e.Cause, e.Result = why, string(why), string(why), re.Result
	}
	r.Note(e)
}

// overtaken reports whether a later attempt may have reached a target that would not take it for a repeat.
func overtaken(r *row, attempt int) bool {
	return attempt < r.Attempts && r.Sent > 1 && !r.QuietAt.Before(r.DedupUntil)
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
func (u Rules) settle(r *row, re Reply, e oncestore.Event) {
	switch re.Finding {
	case Happened:
		r.Result = re.Result
		u.finish(r, state.Succeeded, e)
	case Rejected:
		u.finish(r, state.PermanentFailed, e)
	default:
		u.markInDoubt(r, e)
		r.Accepted = true
		if r.State == state.Unknown {
			r.Attention, r.NextAt, r.Token = state.OperationBadResult, time.Time{}, ""
		}
	}
}

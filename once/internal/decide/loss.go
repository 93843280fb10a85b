package decide

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// Invariant NoBlindRetry, after a restore or a failover that lost commits: whatever an unfinished row says, it may have
// been called between the restore point and the loss's detection, if its first task existed by then.
// That counts as one more attempt in doubt, and the other rules go on from there.

// meetLoss takes into account the losses that the row has yet to meet.
func (u Rules) meetLoss(r *row) {
	h := r.History
	if h.DetectedAt.IsZero() || r.State.Final() {
		return
	}
	r.LossAt, r.History.DetectedAt, r.Sent = h.DetectedAt, time.Time{}, r.Sent+1
	// The lost call may have begun just after the restore point, or just before the detection.
	r.DedupUntil = Earliest(r.DedupUntil, h.RestorePoint.Add(u.DedupWindow))
	r.QuietAt = latest(r.QuietAt, h.DetectedAt.Add(u.Timeout+u.Allowance))

	e := oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseHistoryLost}
	switch onlyDoubt := r.Waiting() && !r.InDoubt; {
	case onlyDoubt && h.Cleared && !u.HasLookup: // a lookup is worth its wait even then
		e.Cause = string(state.Clear)
		r.Note(e)
	case onlyDoubt && !u.Repeatable(r):
		u.markUnknown(r, e)
	default:
		r.InDoubt = true
		r.Note(e)
	}
}

// unknownReason is why an unknown row needs a person.
func unknownReason(r *row) state.Reason {
	if r.DoubtedByLoss() {
		return state.OperationHistoryLost
	}
	return state.OperationUnknown
}

// listAnew corrects the reason of a row that was listed for a loss alone.
func listAnew(r *row) {
	if r.Attention == state.OperationHistoryLost {
		r.Attention = unknownReason(r)
	}
}

// liftLoss goes on with a row whose lost call a lookup did not find. That cost it no attempt.
func (u Rules) liftLoss(r *row, e oncestore.Event) {
	if u.ManualResend && !r.History.Cleared {
		e.Cause = oncestore.CauseHistoryLost
		u.stop(r, e, state.OperationHistoryLost)
		return
	}
	u.retryAfter(r, e, 0)
}

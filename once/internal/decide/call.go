package decide

import (
	"errors"
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

// An Attempt is one leased call.
type Attempt struct {
	Token  string
	Number int
	// Caller is set if a caller of Do made it, and so hears its result.
	Caller bool
}

// AfterCall applies the reply to an attempt, and reports whether to save the row. It may be repeated
// after a commit whose answer was lost. If the attempt has lost its lease, the reply becomes a late report.
func (u Rules) AfterCall(r *row, a Attempt, re Reply) (save bool) {
	if r.Token == a.Token {
		u.applyReports(r)
	}
	if r.Token == a.Token && r.Calling() {
		if u.applyCall(r, re, a.Token); a.Caller {
			heardByCaller(r)
		}
		return true
	}
	// With no event the lease never committed or, if the call was made, a failover lost it.
	if r.TokenEvents > 1 || r.TokenEvents == 0 && re.Finding == NotCalled {
		return false
	}
	addReport(r, re, a.Number, a.Token)
	return true
}

// applyCall applies the reply to the call that holds the row.
func (u Rules) applyCall(r *row, re Reply, token string) {
	e := re.event(oncestore.Worker)
	e.Token = token
	switch re.Finding {
	case Happened, Unstorable, Rejected:
		u.settle(r, re, e)
	case Accepted:
		r.Note(e)
		r.Learn(e.Reference, e.Response)
		r.Accepted, r.InDoubt, r.Token, r.Attention, r.Cause = true, true, "", "", e.Cause
		r.ResultBy = r.Now.Add(u.ResultTimeout)
		u.scheduleLookup(r)
	case NotCalled:
		if re.BadInput {
			u.stop(r, e, state.OperationBadInput)
		} else {
			u.retryAfter(r, e, 0)
		}
		r.Attempts, r.RoundAttempts, r.Sent = r.Attempts-1, r.RoundAttempts-1, r.Sent-1
		if r.RoundAttempts == 0 {
			r.RoundAt = time.Time{}
		}
	case NotApplied:
		if re.Verdict.Class == retry.ClassPermanent { // otherwise the next worker does
			u.meetLoss(r)
		}
		r.Sent--
		u.applyFailure(r, re, e)
	default:
		r.InDoubt, r.QuietAt = true, latest(r.QuietAt, r.Now.Add(u.Allowance))
		u.applyFailure(r, re, e)
	}
}

func (u Rules) applyFailure(r *row, re Reply, e oncestore.Event) {
	policy, f := u.Policy, failureOf(r, errors.New("classified"))
	policy.Classifiers = []retry.Classifier{func(error) retry.Verdict { return re.Verdict }}
	f.Repeatable = u.Repeatable(r)
	d := policy.Next(f)
	switch {
	case d.Stop == retry.StopNeedsPerson:
		u.markUnknown(r, e)
		r.Attention, r.NextAt = state.OperationReview, time.Time{}
	case r.InDoubt && (!f.Repeatable || d.Stop == retry.StopPermanent):
		u.markUnknown(r, e)
	case d.Stop == retry.StopPermanent:
		u.finish(r, state.PermanentFailed, e)
	case d.Stop != "":
		e.Response, e.Cause = e.Cause+": "+e.Response, string(d.Stop)
		u.stop(r, e, state.OperationLimit)
	default:
		u.retryAfter(r, e, d.Wait)
	}
}

// StartLocal records that a local operation's work begins.
func StartLocal(r *row) {
	r.Attempts++
	r.Move(state.Processing, oncestore.Event{Actor: oncestore.Worker})
}

// FinishLocal applies the reply of local work, and reports whether that was a result to store.
func FinishLocal(r *row, re Reply) bool {
	switch re.Finding {
	case Rejected:
		r.Move(state.PermanentFailed, re.event(oncestore.Worker))
	case Happened:
		r.Result, r.Response = re.Result, ""
		r.Move(state.Succeeded, re.event(oncestore.Worker))
	}
	return r.State.Final()
}

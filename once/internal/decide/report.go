package decide

import (
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// addReport keeps what a worker learnt after it lost its lease. The state is not that worker's to change.
func addReport(r *row, re Reply, attempt int, token string) {
	e := re.event(oncestore.Worker)
	e.Attempt, e.Token, e.Result, e.Report = attempt, token, re.Result, string(re.Finding)
	if re.Finding == MayHaveHappened {
		e.Report = reportOfDoubt
	}
	r.Note(e)
	r.Reports = true
}

// applyReports applies a row's late reports, and reports whether it had any. They come before anything else, since one may forbid a call.
func (u Rules) applyReports(r *row) bool {
	reports := r.TakeReports()
	for _, late := range reports {
		u.meetLoss(r)
		u.applyReport(r, late)
	}
	return len(reports) > 0
}

// applyReport applies a late report.
func (u Rules) applyReport(r *row, late oncestore.Event) {
	re := Reply{Finding: Finding(late.Report), Result: late.Result, Reference: late.Reference}
	e := oncestore.Event{
		Actor: oncestore.Reconciler, Attempt: late.Attempt, Cause: oncestore.CauseLateReport,
		Reference: late.Reference, Response: late.Response,
	}
	// After a loss, two attempts may have had one number.
	only := r.State == state.Unknown && late.Attempt == r.Attempts && r.Sent == 1 && !r.Accepted && r.LossAt.IsZero()
	if !r.State.Final() && re.Finding != Rejected && re.Finding != NotApplied && re.Finding != NotCalled {
		r.Overlap = r.Overlap || overtaken(r, late.Attempt)
	}
	switch re.Finding {
	case Happened, Unstorable:
		u.applyAnswer(r, re, e, late.Attempt)
	case Rejected:
		if only {
			u.settle(r, re, e)
		}
	case NotApplied, NotCalled:
		if only {
			r.Sent--
			if re.Finding == NotCalled {
				r.RoundAttempts--
			}
			u.markNotApplied(r, e)
		}
	default:
		u.applyLateDoubt(r, re, e)
	}
}

// applyLateDoubt applies a late report of a call that may have happened. Its worker may have been paused, and have
// sent after everyone thought that it could not.
func (u Rules) applyLateDoubt(r *row, re Reply, e oncestore.Event) {
	if !r.State.Final() {
		r.QuietAt = latest(r.QuietAt, r.Now.Add(u.Allowance))
		if r.State != state.RetryableFailed || !r.InDoubt || !u.Repeatable(r) || re.Finding == Accepted {
			u.markInDoubt(r, e)
		}
		r.Accepted = r.Accepted || re.Finding == Accepted
		return
	}
	// If the result speaks for this very attempt, the doubt is answered. Otherwise a person must check.
	answered := e.Attempt == r.Attempts && (r.State == state.Succeeded || r.Cause != string(state.Resolve))
	if !answered {
		re.Finding = Happened
		u.applyAnswer(r, re, e, e.Attempt)
	}
}

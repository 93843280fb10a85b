package decide

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

// A Job is what a worker does, outside the transaction, with a row that it has taken.
type Job int

// The jobs.
const (
	NoJob Job = iota
	CallJob
	BudgetJob
	LookupJob
	HookJob
)

func (j Job) String() string { return [...]string{"nothing", "call", "budget", "lookup", "hook"}[j] }

// A Taker is a worker, or a caller of Do, who has locked a row.
type Taker struct {
	// Token will fence its job.
	Token string
	// Caller is set for a caller of Do, who only makes calls and expires leases.
	Caller bool
	// Recent is what its process knows of recent calls, as of Now on the process's clock.
	Recent RecentCalls
	Now    time.Time
	// Stuck is what its process has left running for this key.
	Stuck []Job
}

// A Step is what a [Taker] does next.
type Step struct {
	Save bool
	Job  Job
	// Wait is set if the row stays due, though nothing can be done for it now.
	Wait bool
	// Probe is whether the call tests a paused operation's target, and NewKey whether with a key that came after the last probe.
	Probe, NewKey bool
	// AtRisk is whether its key has been in doubt.
	AtRisk bool
	// Released is whether the row's previous lease was given back unused.
	Released bool
}

// Take decides what t does with a row.
func (u Rules) Take(r *row, t Taker) Step {
	step := Step{Save: true, Released: r.Cause == oncestore.CauseReleased}
	if t.Caller {
		heardByCaller(r)
	}
	if !r.Due() {
		return step
	}
	if r.History.Undecided && r.Waiting() && !r.Reports {
		return Step{Wait: true}
	}
	u.meetLoss(r)
	reported := u.applyReports(r)
	// A report makes a row due, which must not cut short the wait before its next attempt.
	if reported && r.State == state.RetryableFailed && r.Attention == "" && len(r.Events) == 0 {
		r.NextAt = r.Now.Add(backoff(u.Policy.BaseWait, u.Policy.MaxWait, r.RoundAttempts))
	}
	switch u.PutOff(r, t.Stuck...); {
	case !r.Due():
	case r.Waiting() && r.History.Undecided:
	case r.Waiting():
		if r.Owner = u.Owner; !u.mayAttempt(r) {
			break
		}
		switch admit(r.Outage, t.Recent, r, t.Now) {
		case admitNone:
			r.HeldUntil, step.Wait, step.Save = latest(r.Outage.ProbeTime(r), r.Now.Add(firstProbeWait)), true, reported
			return step
		case admitProbe:
			step.NewKey = r.Outage.IsNew(r)
			r.Outage, r.Probe = probed(r.Outage, step.NewKey), true
		}
		step.Probe, step.AtRisk = r.Probe, r.AtRisk()
		step.Job = u.takeJob(r, t.Token)
	case t.Caller && !r.Calling():
	default:
		step.Job = u.takeJob(r, t.Token)
	}
	return step
}

// heardByCaller takes a failure off the list for people, since a caller is about to hear of it.
func heardByCaller(r *row) {
	if r.Attention == state.OperationFailed {
		r.Attention = ""
	}
}

// takeJob decides what a due row needs. A job is fenced by token, and the row falls due again if its worker dies.
func (u Rules) takeJob(r *row, token string) Job {
	r.Owner = u.Owner
	switch {
	case r.Calling():
		u.expire(r)
	case r.State == state.Processing && !r.Now.Before(r.ResultBy):
		u.markUnknown(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseResultOverdue})
	case r.State == state.Processing && !u.HasLookup:
		r.NextAt = r.ResultBy
	case r.State == state.Processing, r.State == state.Unknown:
		return u.takeLookup(r, token)
	case r.State.Final():
		return u.takeHook(r, token)
	case !u.mayAttempt(r):
	case r.RoundAttempts > 0 && u.Policy.Budget != nil:
		r.Token, r.NextAt = token, r.Now.Add(u.Lease)
		return BudgetJob
	default:
		return u.leaseCall(r, token)
	}
	return NoJob
}

// mayAttempt reports whether a waiting row may be attempted, and otherwise stops it.
func (u Rules) mayAttempt(r *row) bool {
	limit, stop := u.Policy.Limit(failureOf(r, nil))
	switch {
	case r.Attention != "":
		r.NextAt = time.Time{}
	case r.InDoubt && !u.Repeatable(r):
		u.markUnknown(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseWindowClosed})
	case !r.Now.Before(limit):
		u.stop(r, oncestore.Event{Actor: oncestore.Worker, Cause: string(stop)}, state.OperationLimit)
	default:
		return true
	}
	return false
}

func (u Rules) leaseCall(r *row, token string) Job {
	if !u.mayAttempt(r) {
		return NoJob
	}
	if r.Attempts == 0 && !r.InDoubt {
		r.DedupUntil = r.Now.Add(u.DedupWindow)
	}
	if r.RoundAttempts == 0 {
		r.RoundAt = r.Now
	}
	r.Attempts, r.RoundAttempts, r.Sent = r.Attempts+1, r.RoundAttempts+1, r.Sent+1
	r.Move(state.Processing, oncestore.Event{Actor: oncestore.Worker, Token: token})
	r.Token, r.NextAt, r.Reference = token, r.Now.Add(u.Lease), ""
	r.QuietAt = latest(r.QuietAt, r.Now.Add(u.Timeout+u.Allowance))
	return CallJob
}

// AfterBudget decides what follows a [BudgetJob]. If the budget granted no retry, wait is when it may have one.
func (u Rules) AfterBudget(r *row, token string, granted bool, wait time.Duration) (next Job, save bool) {
	switch {
	case r.Token != token || r.Reports:
		return NoJob, false
	case r.History.Undecided || !r.History.DetectedAt.IsZero():
		r.Token, r.NextAt = "", r.Now
		return NoJob, true
	case granted:
		return u.leaseCall(r, token), true
	}
	u.waitForBudget(r, wait)
	return NoJob, true
}

// waitForBudget puts off a retry for which the budget had nothing. That costs no attempt.
func (u Rules) waitForBudget(r *row, wait time.Duration) {
	limit, _ := u.Policy.Limit(failureOf(r, nil))
	r.Checks++
	next := r.Now.Add(wait + backoff(u.Policy.BaseWait, u.Policy.MaxWait, r.Checks))
	if u.Policy.StopOnEmptyBudget || !r.Now.Add(wait).Before(limit) {
		u.stop(r, oncestore.Event{Actor: oncestore.Worker, Cause: string(retry.StopBudget)}, state.OperationLimit)
		return
	}
	r.Token, r.NextAt, r.Cause = "", Earliest(next, limit), string(retry.StopBudget)
}

// Renew extends the lease of a call that is still running. One that outlives its timeout may yet
// send, so its quiet time moves too.
func (u Rules) Renew(r *row, overdue bool) {
	r.NextAt, r.QuietAt = r.Now.Add(u.Lease), latest(r.QuietAt, r.Now.Add(u.Allowance))
	if overdue {
		r.Attention = state.OperationOverdue
	}
}

// PutOff keeps a row from falling due for a job that has been left running, and reports whether it changed the row.
func (u Rules) PutOff(r *row, stuck ...Job) bool {
	next := CallJob
	switch {
	case r.NextAt.IsZero():
		return false
	case r.State.Final():
		next = HookJob
	case !r.Waiting() && !r.Calling():
		next = LookupJob
	}
	if !slices.Contains(stuck, next) || next == HookJob && !r.HookDue {
		return false
	}
	if next == LookupJob && r.State == state.Processing && !r.Now.Before(r.ResultBy) {
		u.markUnknown(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseResultOverdue})
	}
	u.escalate(r)
	r.NextAt = latest(r.NextAt, r.Now.Add(u.Lease))
	return true
}

func (u Rules) expire(r *row) {
	u.markUnknown(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseLeaseExpired})
	if d := u.Policy.Next(failureOf(r, errSafeToRepeat)); u.Repeatable(r) && d.Stop == "" {
		u.retryAfter(r, oncestore.Event{Actor: oncestore.Reconciler, Cause: oncestore.CauseDeduplicated}, d.Wait)
	}
}

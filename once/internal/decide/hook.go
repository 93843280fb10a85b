package decide

import (
	"bytes"
	"cmp"
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/text"
)

const maxHookRuns = 10

// takeHook gives a [HookJob] even for an operation without a hook, which then only checks a result that a person has typed.
func (u Rules) takeHook(r *row, token string) Job {
	r.NextAt = time.Time{}
	switch {
	case !r.HookDue || r.Attention == state.OperationHookFailed:
	case !u.HasHook && r.Hooked && !u.HookOverdue(r):
		// In a rolling deploy a newer replica has the hook. The row stays due to whichever looks next.
		r.NextAt = r.Now.Add(min(max(r.Now.Sub(r.ChangedAt)/4, 10*time.Millisecond), 5*time.Second))
	case !u.HasHook && r.Hooked || r.Checks >= maxHookRuns:
		if r.Attention == "" {
			r.Attention = state.OperationHookFailed
		}
	default:
		// Counted beforehand, so that a hook that kills its process is counted too.
		r.Token, r.NextAt, r.Checks = token, r.Now.Add(u.Timeout+u.Lease), r.Checks+1
		return HookJob
	}
	return NoJob
}

// HookOverdue reports whether the result has waited too long for a replica with the hook, or for the end of an outage.
func (u Rules) HookOverdue(r *row) bool { return r.Now.Sub(r.ChangedAt) >= u.EscalateAfter }

// StartHook reports whether the [HookJob] under token is still to be done, and marks it as done.
func StartHook(r *row, token string) bool {
	mine := r.Token == token && r.HookDue
	r.HookDue = r.HookDue && !mine
	return mine
}

// AfterResultCheck ends a [HookJob] in which no hook runs, because there is none or because the result does not fit its type.
// It reports whether to save the row.
func AfterResultCheck(r *row, token string, checked []byte, fits bool) (save bool) {
	if r.Token != token {
		return false
	}
	r.Token, r.NextAt, r.Checks = "", time.Time{}, max(r.Checks-1, 0)
	switch {
	case !r.HookDue:
	case !bytes.Equal(r.Result, checked): // a person has corrected it meanwhile
		r.NextAt = r.Now
	case fits:
		r.HookDue = false
	default:
		r.Attention = cmp.Or(r.Attention, state.OperationBadResult)
	}
	return true
}

// LongestHookWait bounds the wait that [Rules.HookFailed] gives a row.
func (u Rules) LongestHookWait(r *row) time.Duration {
	return doubled(u.Policy.BaseWait, u.Policy.MaxWait, r.Checks)
}

// HookFailed schedules the next run after a [HookJob] that failed, and reports whether to save the row.
// A run that is not counted never began, or was cut short by a shutdown or an outage. The history gets the others, and any that is news.
func (u Rules) HookFailed(r *row, token, failure string, counted, news bool) (save bool) {
	if r.Token != token {
		return false
	}
	r.Token, r.NextAt = "", r.Now.Add(backoff(u.Policy.BaseWait, u.Policy.MaxWait, r.Checks))
	if !counted {
		r.Checks--
	}
	if counted || news {
		r.Note(oncestore.Event{
			Actor: oncestore.Worker, Cause: string(state.OperationHookFailed), Wait: r.NextAt.Sub(r.Now),
			Response: text.Storable(failure, oncestore.MaxResponse),
		})
	}
	if r.Checks >= maxHookRuns {
		u.takeHook(r, "")
	}
	return true
}

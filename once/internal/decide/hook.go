package decide

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/text"
)

const maxHookRuns = 10

func (u Rules) takeHook(r *row, token string) Job {
	r.NextAt = time.Time{}
	switch {
	case !r.HookDue || r.Attention == state.OperationHookFailed:
	case !u.HasHook && !r.Hooked:
		r.HookDue = false
	case !u.HasHook && !u.HookOverdue(r):
		// In a rolling deploy a newer replica has the hook. The row stays due to whichever looks next.
		r.NextAt = r.Now.Add(min(max(r.Now.Sub(r.ChangedAt)/4, 10*time.Millisecond), 5*time.Second))
	case !u.HasHook || r.Checks >= maxHookRuns:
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

// HookFailed schedules the next run after a [HookJob] that failed, and reports whether to save the row.
// A run that is not counted never began, or was cut short by a shutdown or an outage.
func (u Rules) HookFailed(r *row, token string, failure error, counted bool) (save bool) {
	if r.Token != token {
		return false
	}
	r.Token, r.NextAt = "", r.Now.Add(backoff(u.Policy.BaseWait, u.Policy.MaxWait, r.Checks))
	if !counted {
		r.Checks--
		return true
	}
	r.Note(oncestore.Event{
		Actor: oncestore.Worker, Cause: string(state.OperationHookFailed), Wait: r.NextAt.Sub(r.Now),
		Response: text.Storable(failure.Error(), oncestore.MaxResponse),
	})
	if r.Checks >= maxHookRuns {
		u.takeHook(r, "")
	}
	return true
}

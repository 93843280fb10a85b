package decide

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

const (
	maxLookupWait = 10 * time.Minute
	// Lookups go on for as long as a row is unknown; only the first few of them enter its history.
	maxLookupNotes = 10
)

// escalate lists an unknown row for a person, once lookups have had their time.
func (u Rules) escalate(r *row) {
	if r.State == state.Unknown && r.Attention == "" && (!u.HasLookup || !r.Now.Before(r.ChangedAt.Add(u.EscalateAfter))) {
		r.Attention = unknownReason(r)
	}
}

func (u Rules) takeLookup(r *row, token string) Job {
	u.escalate(r)
	// The other reasons are for a person alone. The target may have forgotten an old task too.
	if !u.HasLookup || r.Attention != "" && r.Attention != unknownReason(r) {
		r.NextAt = time.Time{}
		return NoJob
	}
	r.Token, r.NextAt, r.Checks = token, r.Now.Add(u.Timeout+u.Lease), r.Checks+1
	return LookupJob
}

func (u Rules) scheduleLookup(r *row) {
	r.Token, r.NextAt = "", r.ResultBy
	if !u.HasLookup {
		return
	}
	r.NextAt = Earliest(r.NextAt, r.Now.Add(backoff(u.LookupWait, maxLookupWait, r.Checks)))
	if r.State == state.Unknown && r.Attention == "" {
		r.NextAt = Earliest(r.NextAt, r.ChangedAt.Add(u.EscalateAfter))
	}
}

// AfterLookup applies the reply to a lookup that was taken, under token, at began. It reports whether to save the row.
func (u Rules) AfterLookup(r *row, re Reply, token string, began time.Time) (save bool) {
	if r.Reports {
		return false // they come first, and the row is due
	}
	u.applyLookup(r, re, token, began)
	return true
}

func (u Rules) applyLookup(r *row, re Reply, token string, began time.Time) {
	u.meetLoss(r)
	e := re.event(oncestore.Lookup)
	// It is when the lookup began that counts: a request may land between the target's answer and now.
	quiet := !began.Before(r.QuietAt)
	switch {
	case re.Finding == Happened || re.Finding == Unstorable:
		u.applyAnswer(r, re, e, r.Attempts)
		return
	case r.Token != token:
		return
	case re.Finding == Rejected && (aboutLatest(r, re.Reference) || quiet && !r.Accepted):
		u.settle(r, re, e)
		return
	case re.Finding == Accepted:
		r.Accepted = true
		r.Learn(e.Reference, "")
		listAnew(r)
	case re.NotFound:
		e.Cause = oncestore.CauseNotFound
		// A target that accepted the request and now knows nothing of it is not to be believed.
		if quiet && !r.Accepted {
			u.markNotApplied(r, e)
			return
		}
	case re.Finding != Rejected:
		e.Cause = oncestore.CauseLookupFailed
	}
	if r.Checks <= maxLookupNotes {
		r.Note(e)
	}
	u.scheduleLookup(r)
	if !quiet && !r.Accepted {
		// Lost calls are many, and nearly all are long over, so the next lookup is the one that counts.
		if r.NextAt = Earliest(r.NextAt, r.QuietAt); re.NotFound && r.DoubtedByLoss() {
			r.NextAt = r.QuietAt
		}
	}
}

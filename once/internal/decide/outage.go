package decide

import (
	"time"

	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

// This file decides when an operation's calls are held back. Each call into an outage puts one more key
// in doubt, so after a streak of unknown outcomes only probes go, further and further apart, until one gets an answer.
//
// A target that fails only some calls makes no streak, and yet a case of each failure if nothing but a person can resolve it.
// So such outcomes also raise a score, which answers lower. While it is high, each one pauses the calls again, and for longer.
//
// The keys that failed may all have bad inputs, so a key that has come since the last probe has a wait of its own.
// That wait grows only with probes of such keys. Old keys then cannot delay a new one, and steady traffic still backs off.

type outage = oncestore.Outage

const (
	// maxStreak is how many keys in a row may get an unknown outcome before the pause.
	maxStreak = 5
	// A case adds caseScore and an answer takes one off, so the score rises while over a quarter of the calls make cases.
	caseScore = 3
	maxScore  = 20 * caseScore

	firstProbeWait = time.Second
	maxProbeWait   = 5 * time.Minute
	// While lookups fail too, they do the probing. Calls are still tried, since the lookup alone may be broken.
	minProbeWaitOfLookups = 30 * time.Second
)

// An admission is what becomes of a key that is due for a call.
type admission int

const (
	admitCall admission = iota
	admitProbe
	admitNone
)

// admit decides on a key that is due for a call, from what all processes have stored and what this one has seen.
func admit(out outage, seen RecentCalls, r *row, now time.Time) admission {
	switch {
	case r.AtRisk(): // it makes no new case, and a wait could outlast the target's deduplication
		return admitCall
	case !out.Paused() && (out.Streak+min(seen.streak, seen.unstored) >= maxStreak || seen.Hanging(now)):
		return admitNone
	case !out.Paused():
		return admitCall
	case out.ProbeDue(r):
		return admitProbe
	}
	return admitNone
}

// Search says where a worker looks for a row, given the one that has been due for longest.
func Search(first *row, seen RecentCalls, now time.Time) oncestore.Search {
	switch out := first.Outage; {
	case first.History.Undecided:
		return oncestore.FindDecided
	case admit(out, seen, first, now) == admitCall:
		return oncestore.TakeFirst
	case out.Paused() && !out.Now.Before(out.ProbeAt):
		return oncestore.FindProbe
	}
	return oncestore.FindUnheld
}

// probed counts a probe that begins. The next does not wait for its end, so one that hangs or dies delays nothing.
func probed(out outage, newKey bool) outage {
	if newKey {
		out.NewKeyProbes++
	}
	out.Probes, out.ProbedAt = out.Probes+1, out.Now
	return scheduleProbe(out)
}

func scheduleProbe(out outage) outage {
	if !out.Paused() {
		return out
	}
	after := func(probes int) time.Time {
		if out.LookupsFail {
			return out.ProbedAt.Add(max(4*probeWait(probes), minProbeWaitOfLookups))
		}
		return out.ProbedAt.Add(probeWait(probes))
	}
	out.ProbeAt, out.NewKeyProbeAt = after(out.Probes), after(out.NewKeyProbes)
	return out
}

func probeWait(probes int) time.Duration { return min(firstProbeWait<<min(probes, 20), maxProbeWait) }

// Evidence is what one call shows about the target.
type evidence int

const (
	// noEvidence is a call that did nothing and may be repeated. An outage mixes these with unknown outcomes.
	noEvidence evidence = iota
	answered
	unanswered
)

func evidenceOf(re Reply) evidence {
	switch {
	case re.Finding == MayHaveHappened:
		return unanswered
	case re.Finding == NotCalled, re.Finding == NotApplied && re.Verdict.Class != retry.ClassPermanent:
		return noEvidence
	}
	return answered
}

// An EndedCall is what the rules need to know of a call.
type EndedCall struct {
	evidence evidence
	cause    string
	leasedAt time.Time
	// newKey is whether it was a probe with a new key.
	probe, newKey bool
	// again is whether its key was at risk before. One key makes no streak, however often it fails.
	again bool
	// needsPerson is whether only a person can resolve an unknown outcome.
	needsPerson bool
}

// EndCall describes the call that step began for r. If interrupted is set, a shutdown had begun by its end.
func (u Rules) EndCall(r *row, step Step, re Reply, interrupted bool) EndedCall {
	c := EndedCall{evidence: evidenceOf(re), cause: re.Cause(), leasedAt: r.Now, probe: step.Probe, newKey: step.NewKey, again: step.AtRisk}
	c.needsPerson = !u.HasLookup && u.DedupWindow == 0 || u.ManualResend
	if interrupted && c.evidence == unanswered {
		c.evidence = noEvidence
	}
	return c
}

// ChangesOutage reports whether the call is worth an update of the outage, given its row as it was saved.
func (c EndedCall) ChangesOutage(r *row) bool {
	return c.LengthensStreak() || r.InOutage && (c.evidence == answered || c.evidence == noEvidence && c.probe)
}

// LengthensStreak reports whether the call put one more key in doubt.
func (c EndedCall) LengthensStreak() bool { return c.evidence == unanswered && !c.again }

// OutageAfterCall lengthens or ends the streak, and starts or ends the pause.
func OutageAfterCall(out outage, c EndedCall) outage {
	switch {
	case c.evidence == answered && !c.leasedAt.Before(out.PausedAt): // a slow answer from before a pause is no news
		next := outage{Name: out.Name, Now: out.Now, Score: max(out.Score-1, 0)}
		if next.Score > maxScore/2 {
			next.Probes, next.NewKeyProbes = out.Probes, out.NewKeyProbes
		}
		return next
	case c.evidence == noEvidence && c.probe: // it made no case, so the wait need not grow
		out.Probes = max(out.Probes-1, 0)
		if c.newKey {
			out.NewKeyProbes = max(out.NewKeyProbes-1, 0)
		}
		return scheduleProbe(out)
	case c.LengthensStreak():
		out.Streak, out.Cause = out.Streak+1, c.cause
		if out.Paused() {
			return out
		}
		if c.needsPerson {
			out.Score = min(out.Score+caseScore, maxScore)
		}
		if out.Streak >= maxStreak || out.Score == maxScore {
			out.PausedAt, out.ProbedAt = out.Now, out.Now
			return scheduleProbe(out)
		}
	}
	return out
}

// OutageAfterLookup moves the next probe. A lookup ends no pause, since a target may read and fail to write.
func OutageAfterLookup(out outage, re Reply) outage {
	failed := re.Finding == MayHaveHappened && !re.NotFound
	if out.Streak == 0 || out.LookupsFail == failed {
		return out
	}
	out.LookupsFail = failed
	if out = scheduleProbe(out); out.Paused() && !failed {
		out.ProbeAt = out.ProbedAt.Add(probeWait(out.Probes) / 8) // not at once, or lookups that come and go would end the backoff
	}
	return out
}

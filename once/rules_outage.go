package once

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

// This file decides, without I/O, when an operation's calls are held back. Each call into an outage puts one more key
// in doubt, so after a streak of unknown outcomes only probes go, further and further apart, until one gets an answer.

type outage = oncestore.Outage

const (
	// maxStreak is how many keys in a row may get an unknown outcome before the pause.
	maxStreak = 5

	firstProbeWait = time.Second
	maxProbeWait   = 5 * time.Minute
	// While lookups fail too, they do the probing. Calls are still tried, since the lookup alone may be broken.
	minProbeWaitOfLookups = 30 * time.Second

	// maxUnanswered is how many calls a process begins without any answer, once the first of them is late.
	maxUnanswered = 16
)

// An admission is what becomes of a key that is due for a call.
type admission int

const (
	admitCall admission = iota
	admitProbe
	admitNone
)

// admit decides on a key that is due for a call, from what all processes have stored and what this one has seen.
func admit(out outage, seen recentCalls, r *row, now time.Time) admission {
	restarted := r.Cause == string(state.Resend) || r.Cause == string(state.Reopen)
	switch {
	case r.AtRisk(): // it makes no new case, and a wait could outlast the target's deduplication
		return admitCall
	case !out.Paused() && (out.Streak+min(seen.streak, seen.unstored) >= maxStreak || seen.silent(now)):
		return admitNone
	case !out.Paused():
		return admitCall
	case !out.Now.Before(out.ProbeAt), restarted && r.ChangedAt.After(out.ProbedAt):
		return admitProbe
	}
	return admitNone
}

// probed counts a probe that begins. The next does not wait for its end, so one that hangs or dies delays nothing.
func probed(out outage) outage {
	out.Probes, out.ProbedAt = out.Probes+1, out.Now
	return scheduleProbe(out)
}

func scheduleProbe(out outage) outage {
	if !out.Paused() {
		return out
	}
	wait := probeWait(out.Probes)
	if out.LookupsFail {
		wait = max(4*wait, minProbeWaitOfLookups)
	}
	out.ProbeAt = out.ProbedAt.Add(wait)
	return out
}

func probeWait(probes int) time.Duration { return min(firstProbeWait<<min(probes, 20), maxProbeWait) }

// A sign is what one call shows about the target.
type sign int

const (
	// noSign is a call that did nothing and may be repeated. An outage mixes these with unknown outcomes.
	noSign sign = iota
	answered
	unanswered
)

func signOf(re reply) sign {
	switch {
	case re.finding == mayHaveHappened:
		return unanswered
	case re.finding == notCalled, re.finding == notApplied && re.verdict.Class != retry.ClassPermanent:
		return noSign
	}
	return answered
}

// An endedCall is what the rules need to know of a call.
type endedCall struct {
	sign      sign
	cause     string
	claimedAt time.Time
	probe     bool
	// again is whether its key was at risk before. One key makes no streak, however often it fails.
	again bool
}

func (c endedCall) lengthensStreak() bool { return c.sign == unanswered && !c.again }

func afterCall(out outage, c endedCall) outage {
	switch {
	case c.sign == answered && !c.claimedAt.Before(out.PausedAt): // a slow answer from before a pause is no news
		return outage{Name: out.Name, Now: out.Now}
	case c.sign == noSign && c.probe: // it made no case, so the wait need not grow
		out.Probes = max(out.Probes-1, 0)
		return scheduleProbe(out)
	case c.lengthensStreak():
		out.Streak, out.Cause = out.Streak+1, c.cause
		if !out.Paused() && out.Streak >= maxStreak {
			out.PausedAt, out.ProbedAt = out.Now, out.Now
			return scheduleProbe(out)
		}
	}
	return out
}

// afterLookup moves the next probe. A lookup ends no pause, since a target may read and fail to write.
func afterLookup(out outage, failed bool) outage {
	if out.Streak == 0 || out.LookupsFail == failed {
		return out
	}
	out.LookupsFail = failed
	if out = scheduleProbe(out); out.Paused() && !failed {
		out.ProbeAt = out.ProbedAt.Add(probeWait(out.Probes) / 8) // not at once, or lookups that come and go would end the backoff
	}
	return out
}

// recentCalls is what one process knows of its calls before the database does. Its times are the process's.
type recentCalls struct {
	timeout time.Duration
	running int
	// streak counts unknown outcomes since the last answer, and unstored those that the stored streak has yet to count.
	streak, unstored int
	// begun counts the calls begun, from first to last, since the last answer or since none was running.
	begun       int
	first, last time.Time
	// slowest is about the longest that a recent answer took, or zero before the first.
	slowest time.Duration
}

// silent reports whether the target seems to hang. Callers of Do are not bounded, and
// thousands could otherwise begin before the first call times out.
func (c recentCalls) silent(now time.Time) bool {
	late := 4 * c.slowest
	if c.slowest == 0 {
		late = c.timeout / 10
	}
	return c.begun >= maxUnanswered && now.Sub(c.first) > max(late, time.Second) && now.Sub(c.last) < c.timeout
}

func (c *recentCalls) begin(now time.Time) {
	if c.begun == 0 || now.Sub(c.last) >= c.timeout {
		c.begun, c.first = 0, now
	}
	c.running, c.begun, c.last = c.running+1, c.begun+1, now
}

func (c *recentCalls) end(call endedCall, took time.Duration) {
	c.running--
	if call.sign == answered {
		c.streak, c.slowest = 0, max(took, c.slowest-c.slowest/64, 1)
	}
	if call.sign == answered || c.running == 0 {
		c.begun = 0
	}
	if call.lengthensStreak() {
		c.streak, c.unstored = c.streak+1, c.unstored+1
	}
}

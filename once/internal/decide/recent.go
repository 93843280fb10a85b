package decide

import (
	"time"
)

// maxUnanswered is how many calls a process begins without any answer, once the first of them is late.
const maxUnanswered = 16

// RecentCalls is what one process knows of its calls before the database does. Its times are the process's.
type RecentCalls struct {
	// Timeout is that of a call.
	Timeout time.Duration
	Running int
	// streak counts unknown outcomes since the last answer, and unstored those that the stored streak has yet to count.
	streak, unstored int
	// begun counts the calls begun, from first to last, since the last answer or since none was running.
	begun       int
	first, last time.Time
	// slowest is about the longest that a recent answer took, or zero before the first.
	slowest time.Duration
}

// Hanging reports whether the target seems to hang. Callers of Do are not bounded, and
// thousands could otherwise begin before the first call times out.
func (c RecentCalls) Hanging(now time.Time) bool {
	late := 4 * c.slowest
	if c.slowest == 0 {
		late = c.Timeout / 10
	}
	return c.begun >= maxUnanswered && now.Sub(c.first) > max(late, time.Second) && now.Sub(c.last) < c.Timeout
}

// Begin counts a call that begins.
func (c *RecentCalls) Begin(now time.Time) {
	if c.begun == 0 || now.Sub(c.last) >= c.Timeout {
		c.begun, c.first = 0, now
	}
	c.Running, c.begun, c.last = c.Running+1, c.begun+1, now
}

// End counts a call that has ended. [RecentCalls.Stored] must follow.
func (c *RecentCalls) End(call EndedCall, took time.Duration) {
	c.Running--
	if call.evidence == answered {
		c.streak, c.slowest = 0, max(took, c.slowest-c.slowest/64, 1)
	}
	if call.evidence == answered || c.Running == 0 {
		c.begun = 0
	}
	if call.LengthensStreak() {
		c.streak, c.unstored = c.streak+1, c.unstored+1
	}
}

// Stored notes that the stored streak has counted the call, or never will.
func (c *RecentCalls) Stored(call EndedCall) {
	if call.LengthensStreak() {
		c.unstored--
	}
}

package wait

import "time"

// Passed reports whether t has come on either clock. A timer may not have fired yet after a
// process was frozen, and the monotonic clock stands still in a suspended machine.
func Passed(t time.Time) bool {
	now := time.Now()
	return !now.Before(t) || !now.Round(0).Before(t.Round(0))
}

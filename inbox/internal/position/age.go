package position

import "time"

// An Age says that the records before Below may have been handled before Since.
// If a loss was detected after Since, they may have run in the history that was lost.
type Age struct {
	Below int64
	Since time.Time
}

// A Past is what a partition's age is decided from.
type Past struct {
	// Age and WrittenAt are those of the stored position. Taken means that it was last taken in the present incarnation.
	Age       Age
	WrittenAt time.Time
	Taken     bool
	// Began is when that incarnation began. Its loss may be detected only later.
	Began time.Time
	// Losses has the times at which losses were detected, oldest first.
	Losses []time.Time
}

// AgeAt returns the age of a partition that begins as s says.
func AgeAt(f Facts, s Start, p Past) Age {
	lossAfter := func(t time.Time) (time.Time, bool) {
		for _, at := range p.Losses {
			if at.After(t) {
				return at, true
			}
		}
		return time.Time{}, false
	}
	since := p.Began
	switch {
	case f.Stored == nil && s.Reason != WentBack:
		return Age{Since: f.Now}
	case f.Stored == nil:
		if n := len(p.Losses); n > 0 && p.Losses[n-1].Before(since) {
			since = p.Losses[n-1]
		}
	case p.Taken && !s.Loss && s.Reason == Remade:
		return Age{Since: f.Now}
	case p.Taken && !s.Loss:
		return Age{Below: min(p.Age.Below, f.Log.End), Since: p.Age.Since}
	default:
		if _, lost := lossAfter(p.Age.Since); lost && f.Stored.Next < p.Age.Below { // it had not caught up
			return Age{Below: f.Log.End, Since: p.Age.Since}
		}
		if at, lost := lossAfter(p.WrittenAt); lost && at.Before(since) { // it did not run in the incarnation of that loss
			since = at
		}
	}
	return Age{Below: f.Log.End, Since: since.Add(-time.Microsecond)}
}

package relay

import "time"

// A pacer chooses the pause between reads under steady traffic. A read and its request to the log cost
// about the same for one message as for fifty. So when reads are slow, which means that the database or
// this machine is busy, the relay makes fewer and leaves the time to the application.
type pacer struct {
	// quickest is about the time of a read that waits for nothing; queued is by how much recent ones were slower.
	quickest, queued time.Duration
}

const (
	leastPause = time.Millisecond
	mostPause  = 20 * time.Millisecond
	// yield is the pause for each unit of time that a read is kept waiting.
	yield = 10
	// usualJitter is slowness that an idle machine shows too, and rowTime what a row may add to a read.
	usualJitter = 300 * time.Microsecond
	rowTime     = 5 * time.Microsecond
)

func (p *pacer) saw(took time.Duration, rows int) {
	// It creeps up, in case the database has moved further away.
	if p.quickest += p.quickest / 256; p.quickest == 0 || took < p.quickest {
		p.quickest = took
	}
	// Bounded, so that one stall does not slow many reads.
	late := min(max(took-p.quickest-time.Duration(rows)*rowTime, 0), 2*mostPause/yield)
	p.queued += (late - p.queued) / 8
}

// pause follows a read that found so many rows. It grows with the load too, so that each round trip carries more.
func (p *pacer) pause(rows int) time.Duration {
	byLoad := min(leastPause+time.Duration(rows)*10*time.Microsecond, 4*time.Millisecond)
	return min(max(byLoad, yield*(p.queued-usualJitter)), mostPause)
}

package relay

import "time"

// A pacer chooses the pause between reads under steady traffic. A read and its request to the log cost
// about the same for one message as for fifty. So while the database has no time to spare, the relay makes
// fewer and leaves it to the application.
//
// That takes two signs together. Reads are slow, but so they are from cold caches, which a long pause makes
// colder. And many transactions are under way, but so they are on a large server or a slow disk.
type pacer struct {
	// quickest is about the time of a read that waits for nothing, and queued by how much recent ones were slower.
	quickest, queued time.Duration
	// yield changes by a share with each read, so that one long stall counts for little.
	yield time.Duration
}

const (
	leastPause = time.Millisecond
	// busyPause bounds the pause unless the relay yields, and mostPause bounds it then.
	busyPause = 4 * time.Millisecond
	mostPause = 100 * time.Millisecond
	// usualJitter is slowness that a machine with time to spare shows too, and rowTime what a row may add to a read.
	usualJitter = 500 * time.Microsecond
	rowTime     = 5 * time.Microsecond
	// coldShare is the part of a pause by which cold caches may slow the next read.
	coldShare = 100
	// crowded is how many writing transactions are many.
	crowded = 5
	// rowPause bounds the pause by the rows that were found, since slow traffic has no reads to save.
	rowPause = 10 * time.Millisecond
)

func (p *pacer) saw(took time.Duration, rows, crowd int) {
	// It creeps up, in case the database has moved further away.
	if p.quickest += p.quickest / 1024; p.quickest == 0 || took < p.quickest {
		p.quickest = took
	}
	late := took - p.quickest - time.Duration(rows)*rowTime - p.pause(rows)/coldShare
	p.queued += (min(max(late, 0), busyPause/2) - p.queued) / 8
	switch {
	case crowd < crowded:
		p.yield -= p.yield / 3
	case late <= usualJitter:
		p.sawLull()
	default:
		p.yield = min(max(p.yield+p.yield/3, leastPause/4), 2*mostPause)
	}
}

// sawLull takes a read that was not kept waiting, or only by a lack of rows.
func (p *pacer) sawLull() { p.yield -= p.yield / 6 }

func (p *pacer) yields() bool { return p.yield > busyPause }

// pause follows a read that found so many rows. Short of yielding, it grows a little with the load and
// with slow reads: on a busy machine fewer requests arrive sooner.
func (p *pacer) pause(rows int) time.Duration {
	n := time.Duration(rows)
	busy := max(leastPause+n*10*time.Microsecond, min(4*p.queued, n*leastPause))
	return max(min(busy, busyPause), min(p.yield, n*rowPause, mostPause))
}

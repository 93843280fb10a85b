package plan

import "time"

// A Throttle chooses the delay between reads under steady traffic. A read and its request to Kafka cost about
// the same for one message as for fifty. So while the database is overloaded, the relay reads less often.
//
// Overload takes two signs together, because neither is enough alone. Reads are slow, as they also are from cold
// caches, which a long delay makes colder. And many transactions are open, as they also are on a large server.
type Throttle struct {
	// quickest is about the time of a read that waits for nothing, and queued is how much slower recent ones were.
	quickest, queued time.Duration
	// backoff changes by a fraction with each read, so that one long stall counts for little.
	backoff time.Duration
}

const (
	minDelay = time.Millisecond
	// maxUsualDelay bounds the delay without overload, and maxDelay bounds it during overload.
	maxUsualDelay = 4 * time.Millisecond
	maxDelay      = 100 * time.Millisecond
	// usualJitter is the slowness that an idle machine shows too, and rowTime is what a row may add to a read.
	usualJitter = 500 * time.Microsecond
	rowTime     = 5 * time.Microsecond
	// Cold caches may slow a read by the delay before it, divided by coldDivisor.
	coldDivisor = 100
	// manyWriters is the number of open, writing transactions that counts as many.
	manyWriters = 5
	// maxRowDelay bounds the delay for each row that was found, since slow traffic has no reads to save.
	maxRowDelay = 10 * time.Millisecond
)

// Observe takes a read's duration, the rows that it found, and how many writing transactions were open.
func (t *Throttle) Observe(took time.Duration, rows, writers int) {
	// The estimate rises slowly, in case the database has moved further away.
	if t.quickest += t.quickest / 1024; t.quickest == 0 || took < t.quickest {
		t.quickest = took
	}
	late := took - t.quickest - time.Duration(rows)*rowTime - t.Delay(rows)/coldDivisor
	t.queued += (min(max(late, 0), maxUsualDelay/2) - t.queued) / 8
	switch {
	case writers < manyWriters:
		t.backoff -= t.backoff / 3
	case late <= usualJitter:
		t.Relax()
	default:
		t.backoff = min(max(t.backoff+t.backoff/3, minDelay/4), 2*maxDelay)
	}
}

// Relax takes a read that was quick, or that waited only because there were no rows.
func (t *Throttle) Relax() { t.backoff -= t.backoff / 6 }

// Overloaded reports whether the database seems overloaded.
func (t *Throttle) Overloaded() bool { return t.backoff > maxUsualDelay }

// Delay returns how long to wait after a read that found so many rows. Even without overload it grows a little
// with the load and with slow reads, because on a busy machine fewer requests arrive sooner.
func (t *Throttle) Delay(rows int) time.Duration {
	n := time.Duration(rows)
	usual := max(minDelay+n*10*time.Microsecond, min(4*t.queued, n*minDelay))
	return max(min(usual, maxUsualDelay), min(t.backoff, n*maxRowDelay, maxDelay))
}

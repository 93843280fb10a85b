// Package plan makes the relay's decisions: what to read, send, hold, release and delete, and when.
// It does no I/O, reads no clock and takes no lock. Callers pass the time in, and make one call at a time.
//
// The files:
//
//   - planner.go: the planner's state and limits, and what is due next.
//   - pages.go: rows in memory, and whether there is room for more.
//   - share.go: one planner's share of a fleet's memory.
//   - place.go: takes a row to a queue or to its partition.
//   - requests.go, answers.go: forms requests, and decides what follows each answer.
//   - queues.go, fetch.go: queues of held messages, and their release.
//   - write.go: collects deletes and moves into a transaction.
//   - topics.go, routes.go: topics in memory, and their partitions and leaders.
//   - growth.go, after.go: follows a topic's partition count, and marks the records of keys that have moved.
//   - report.go: what waits, for the heartbeat.
//   - unread.go, spans.go: the sequence numbers at which a row may still appear.
//   - throttle.go: the delay between reads.
//
// model_test.go runs the planner through seeded crashes, outages, refusals, added partitions and operators' decisions.
package plan

import (
	"time"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// Limits bound what a [Planner] keeps in memory and how long it waits.
type Limits struct {
	// PageRows and PageBytes bound one read.
	PageRows, PageBytes int
	// ProbeRows bounds the first read of a queue whose messages failed last time.
	ProbeRows int
	// Window bounds the bytes of the pages in memory. At the bound, reading waits.
	Window int
	// BatchBytes is how much of a backlog each partition should collect before it is sent, since a broker spends
	// as long on a batch as on fifty messages. With many partitions that widens the window, up to MaxWindow.
	BatchBytes, MaxWindow int
	// UnwrittenRows bounds the rows that were read and are still in the outbox. UnwrittenBytes bounds those of
	// them that have left memory, so that one write stays short with large messages too.
	UnwrittenRows, UnwrittenBytes int
	// MaxTopics bounds the topics that are remembered while they have no message in memory.
	MaxTopics int
	// MaxRefused is the number of refused messages at which their whole topic is held.
	MaxRefused int
	// HoldAfter is how long a partition may fail before its messages are held, to make room for others.
	HoldAfter time.Duration
	// RetryHeld is the delay before those messages are tried again.
	RetryHeld time.Duration
}

// DefaultLimits returns the limits that a relay runs with.
func DefaultLimits() Limits {
	return Limits{
		PageRows: 4096, PageBytes: 2 << 20, ProbeRows: 16, Window: 10 << 20, BatchBytes: 64 << 10, MaxWindow: 18 << 20,
		UnwrittenRows: 1 << 16, UnwrittenBytes: 64 << 20, MaxTopics: 10_000, MaxRefused: 10_000,
		HoldAfter: 2 * time.Second, RetryHeld: time.Second,
	}
}

// A Planner follows each message from the page that it was read in to the write that deletes or holds it.
//
// A message passes three levels (its topic, its partition, its key) and then waits to be sent. A level that is
// blocked, or that already has a queue, adds the message to the end of that queue in the table held.
// Invariant KeyOrder: of two messages of one key, the earlier is never at an earlier level, in memory or in the table.
type Planner struct {
	// limits are wholeLimits, narrowed to the planner's share of memory if it has one.
	limits, wholeLimits Limits
	shares              bool

	topics map[string]*topic
	paused map[string]bool
	// evicted means that a topic that is not in memory may have a topic queue.
	evicted bool

	// ready lists the partitions that have rows, and inFlight counts the requests that await an answer.
	ready    []*partition
	inFlight map[requestGroup]int

	// queues are fetched in rotation, and cursor is the index of the next.
	queues []*queue
	cursor int
	// fetch is the one read of a queue that is under way.
	fetch *Fetch
	// taken are the queues that have a row in held_taken, which keeps a person from discarding what is in memory.
	taken []*queue
	// No queue is released until the outbox has been read as far as newestHeld, because an earlier message
	// of the same key may have been in flight when the last term ended.
	newestHeld int64

	// write collects the changes for the next transaction.
	write Write
	// A backlog's pages and receipts are used again, to spare the garbage collector.
	sparePages    []*Page
	spareReceipts []relaydata.Receipt

	// bytes counts the pages in memory.
	bytes int
	// unwrittenRows and unwrittenBytes count towards the limits of those names.
	unwrittenRows, unwrittenBytes int
	// pages counts the pages that were read, and admitted the bytes that came from the outbox.
	pages    int
	admitted int64
	// begun means that the outbox has been read, and backlog that the last read left rows in it.
	begun, backlog bool

	// reachedAt is when the last lookup of routes was made, or zero if it failed.
	reachedAt time.Time
	// newTopics means that a topic awaits its first route, and staleRoutes that a route may have changed.
	newTopics, staleRoutes bool
	draining               bool
	// quotaUntil is when the last wait for a quota ends.
	quotaUntil time.Time
}

// Held is what the table held has when a term begins.
type Held struct {
	Queues []relaydata.Queue
	// More means that Queues leaves out some topic queues.
	More bool
	// Newest is the highest sequence number in the table.
	Newest int64
}

// New returns the planner of a new term. It takes every key queue for blocked until [Planner.SetBlocked] is called.
func New(limits Limits, held Held) *Planner {
	p := &Planner{
		limits: limits, wholeLimits: limits, topics: map[string]*topic{}, inFlight: map[requestGroup]int{}, evicted: held.More, newestHeld: held.Newest,
	}
	for _, id := range held.Queues {
		q := p.queue(p.topic(id.Topic), id.Level, id.Slot)
		q.stored, q.next = true, minSeq
		q.setBlocked(id.Level == relaydata.KeyLevel)
	}
	return p
}

// Due says which of the relay's loops have something to do.
type Due struct {
	// Read means that there is room for another page.
	Read bool
	// Lookup means that a route is missing or may have changed.
	Lookup bool
	// Retry means that something has failed or waits for a quota, so the planner needs to be told the time until [Planner.Failing] is false.
	Retry bool
	// Write means that [Planner.TakeWrite] has work, and WriteNow that the work should not wait for more.
	Write, WriteNow bool
	// WriteLater means that it has work, which may wait for a backlog's next pages. The caller bounds that wait.
	WriteLater bool
}

// Due returns what should happen next, apart from the [Planner.Requests].
func (p *Planner) Due(now time.Time) Due {
	release := p.fetch == nil && p.nextQueue(now) != nil
	write := release || p.wantsWrite()
	urgent := write && (release || len(p.write.Moves)+len(p.write.Layouts) > 0 || len(p.write.Sent) >= 2*p.limits.PageRows)
	// While a backlog is being read, more deletes are on their way. One large write costs less than several small ones.
	// But a person cannot discard from a queue until the write that returns it.
	later := write && !urgent && p.backlog && !p.draining && len(p.taken) == 0 && p.HasRoom() &&
		p.unwrittenRows < p.limits.UnwrittenRows/2 && p.unwrittenBytes < p.limits.UnwrittenBytes/4
	return Due{
		Read: p.HasRoom(), Lookup: p.newTopics || p.staleRoutes, Retry: p.staleRoutes || now.Before(p.quotaUntil),
		Write: write && !later, WriteNow: urgent, WriteLater: later,
	}
}

// Drain stops the release of held messages, and reports whether nothing more can be done for the rows in memory.
func (p *Planner) Drain(now time.Time) (done bool) {
	p.draining = true
	for _, t := range p.topics {
		if len(t.unrouted) > 0 && (p.newTopics || !p.staleRoutes) {
			return false
		}
	}
	for _, part := range p.ready {
		if len(part.rows) > 0 && (part.failure.err == nil || now.Sub(part.failure.since) < p.limits.HoldAfter/2) {
			return false
		}
	}
	return p.fetch == nil
}

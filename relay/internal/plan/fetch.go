package plan

import (
	"time"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// While a queue is being fetched, new messages for it wait in memory. If the fetch finds the queue's end they go
// straight on, so a queue empties under steady traffic. Each fetch notes its last row in held_taken, until the relay
// has none of that queue in memory. A discard passes over those rows, so it never records a message that is then
// published.

// A Fetch is a read of a queue's next rows.
type Fetch struct {
	Queue       relaydata.Queue
	From        int64
	Rows, Bytes int

	queue *queue
	// arrived are the rows that reached the queue during the fetch. They wait in memory for its result.
	arrived []*Row
	// stale means that the queue has changed, so the result will be dropped.
	stale bool
}

func (p *Planner) fetching(q *queue) bool { return p.fetch != nil && p.fetch.queue == q }

// startFetch begins a fetch of the next queue that may be released, if there is one.
func (p *Planner) startFetch(now time.Time) {
	q := p.nextQueue(now)
	if q == nil {
		return
	}
	p.cursor++
	p.fetch = &Fetch{Queue: q.Queue, From: q.next, Rows: p.limits.PageRows, Bytes: p.limits.PageBytes, queue: q}
	if q.probing {
		p.fetch.Rows, p.fetch.Bytes = p.limits.ProbeRows, p.limits.PageBytes/16
	}
}

// nextQueue returns a queue whose rows may be released now, and moves the cursor to it.
func (p *Planner) nextQueue(now time.Time) *queue {
	// The reader stops at the window, so this margin keeps a backlog from starving the queues.
	if p.draining || p.newestHeld > 0 || p.bytes >= p.window()+2*p.limits.PageBytes {
		return nil
	}
	for i := range p.queues {
		at := (p.cursor + i) % len(p.queues)
		if q := p.queues[at]; q.stored && !q.blocked && q.inMemory == 0 && !now.Before(q.notBefore) && p.mayRelease(q) {
			p.cursor = at
			return q
		}
	}
	return nil
}

func (p *Planner) mayRelease(q *queue) bool {
	t := q.topic
	return t.known && t.holdReason() == "" && (q.Level == relaydata.KeyLevel || !p.flooded(t))
}

// invalidateFetch marks the fetch as stale, and holds the rows that waited for it.
func (p *Planner) invalidateFetch() {
	f := p.fetch
	arrived := f.arrived
	f.arrived, f.stale = nil, true
	for _, r := range arrived {
		p.hold(r, f.queue, f.queue.reason)
	}
}

// Fetched takes the result of the fetch.
func (p *Planner) Fetched(page *Page, now time.Time) {
	f := p.fetch
	q, t := f.queue, f.queue.topic
	if len(page.Rows) > 0 {
		p.taken = append(p.taken, q)
	}
	if f.stale || !p.mayRelease(q) {
		p.invalidateFetch()
		p.fetch = nil
		return
	}
	p.fetch, q.probing, t.usedAt = nil, false, now
	q.setBlocked(page.End == relaydata.AtRefused)
	q.inMemory += len(page.Rows)
	if page.End == relaydata.AtEnd {
		q.stored, q.next = false, maxSeq
	} else if n := len(page.Rows); n > 0 {
		q.next = page.Rows[n-1].Seq + 1
	}
	p.keep(page)
	for i := range page.Rows {
		r := &page.Rows[i]
		r.page, r.from = page, q
		p.placeAfter(q.Level, t, r)
	}
	for _, r := range f.arrived {
		if !p.waitBehind(q, r) {
			p.placeAfter(q.Level, t, r)
		}
	}
}

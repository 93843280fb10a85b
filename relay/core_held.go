package relay

import (
	"slices"
	"time"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/wire/text"
)

// A queue stands for the held rows at one gate.
type queue struct {
	relaystore.Queue
	topic  *topic
	reason Reason
	// stored means that the table may have rows that are not in memory. None is numbered below next.
	stored bool
	next   int64
	// out counts its rows in memory. The queue is read only at zero, so no row is read twice.
	out int
	// blocked means that it has a refused message.
	blocked   bool
	probing   bool
	notBefore time.Time
}

func (q *queue) block(blocked bool) {
	if blocked && !q.blocked {
		q.topic.blocked++
	} else if q.blocked && !blocked {
		q.topic.blocked--
	}
	q.blocked = blocked
}

func (q *queue) returned() bool { return q.out == 0 }

// queue finds or makes a queue.
func (c *core) queue(t *topic, gate relaystore.Gate, slot int64) *queue {
	q, index, reason := t.whole, t.keys, Unavailable
	switch gate {
	case relaystore.PartitionGate:
		q, index = t.partitions[slot], t.partitions
	case relaystore.KeyGate:
		q, reason = t.keys[slot], Behind
	case relaystore.TopicGate:
	}
	if q != nil {
		return q
	}
	q = &queue{Queue: relaystore.Queue{Topic: t.name, Gate: gate, Slot: slot}, topic: t, reason: reason, next: maxSeq}
	if gate == relaystore.TopicGate {
		t.whole = q
	} else {
		index[slot] = q
	}
	c.queues = append(c.queues, q)
	return q
}

// dropEmptyQueues forgets the queues that have no rows anywhere.
func (c *core) dropEmptyQueues() {
	c.queues = slices.DeleteFunc(c.queues, func(q *queue) bool {
		if q.stored || q.out > 0 {
			return false
		}
		switch q.Gate {
		case relaystore.TopicGate:
			q.topic.whole = nil
		case relaystore.PartitionGate:
			delete(q.topic.partitions, q.Slot)
		case relaystore.KeyGate:
			delete(q.topic.keys, q.Slot)
		}
		return true
	})
}

// hold puts a row from memory into q.
func (c *core) hold(r *row, q *queue, reason Reason) {
	if q.Gate != relaystore.KeyGate {
		q.reason = reason
	}
	if r.from != q {
		c.work.move(r, q, reason)
	}
	c.store(r, q)
}

func (c *core) store(r *row, q *queue) {
	q.stored, q.next = true, min(q.next, r.seq)
	c.free(r)
	if c.fetch != nil && c.fetch.queue == q {
		c.spoil()
	}
}

// work is the changes of one transaction. Writes and fetches run one at a time, in the order of
// deciding. So a key's rows are deleted in order, and a fetch sees all that was decided before it.
type work struct {
	sent, sentHeld []relaystore.Receipt
	moves          []relaystore.Move
	returned       []relaystore.Queue
	places         map[destination]int // in moves
	freed          int                 // its share of core.freed
	lowest         int64               // in sent
}

type destination struct {
	queue  *queue
	reason Reason
}

func (w *work) empty() bool {
	return len(w.sent)+len(w.sentHeld)+len(w.moves)+len(w.returned) == 0
}

func (w *work) move(r *row, q *queue, reason Reason) {
	i, ok := w.places[destination{q, reason}]
	if !ok {
		if w.places == nil {
			w.places = map[destination]int{}
		}
		i = len(w.moves)
		w.places[destination{q, reason}] = i
		w.moves = append(w.moves, relaystore.Move{Topic: q.Topic, Gate: q.Gate, Slot: q.Slot, Reason: string(reason)})
	}
	addTo(&w.moves[i], r)
}

// maxError bounds stored error text, in bytes.
const maxError = 1000

func (w *work) refuse(r *row, q *queue, reason Reason, err error) {
	m := relaystore.Move{Topic: q.Topic, Gate: q.Gate, Slot: q.Slot, Reason: string(reason)}
	if m.Error = text.Storable(err.Error(), maxError); m.Error == "" {
		m.Error = "refused"
	}
	addTo(&m, r)
	w.moves = append(w.moves, m)
}

func addTo(m *relaystore.Move, r *row) {
	if r.from == nil {
		m.Outbox = append(m.Outbox, r.seq)
	} else {
		m.Held = append(m.Held, r.seq)
	}
}

// A fetch is a read of a queue's next rows.
type fetch struct {
	queue       *queue
	from        int64
	rows, bytes int
	// tail is the rows that reached the gate meanwhile.
	tail []*row
	// spoiled means that its result will be out of date.
	spoiled bool
}

func (c *core) spoil() {
	f := c.fetch
	tail := f.tail
	f.tail, f.spoiled = nil, true
	for _, r := range tail {
		c.hold(r, f.queue, f.queue.reason)
	}
}

// takeWork returns the next write, and perhaps a fetch to run after it. Call written and fetched
// before calling it again.
func (c *core) takeWork(now time.Time) (work, *fetch) {
	w, frontier := c.work, c.frontier()
	c.work, c.spareReceipts = work{sent: c.spareReceipts}, nil
	w.sent = slices.DeleteFunc(w.sent, func(r relaystore.Receipt) bool {
		if r.Seq >= frontier {
			c.work.delete(r)
		}
		return r.Seq >= frontier
	})
	if len(c.work.sent) > 0 && len(w.sent) == 0 {
		c.work.freed, w.freed = w.freed, 0
	}
	c.taken = slices.DeleteFunc(c.taken, func(q *queue) bool {
		if q.returned() {
			w.returned = append(w.returned, q.Queue)
		}
		return q.returned()
	})
	if q := c.nextQueue(now); q != nil {
		c.turn++
		c.fetch = &fetch{queue: q, from: q.next, rows: c.pageRows, bytes: c.pageBytes}
		if q.probing {
			c.fetch.rows, c.fetch.bytes = c.probeRows, c.pageBytes/16
		}
	}
	return w, c.fetch
}

// frontier is the number from which deletes wait. Partitions take turns at a backlog, so the rows beyond
// the oldest unsent one are scattered; later they are long runs, which cost half as much to delete.
// A key's rows go in order of number, so its deletes stay in order, unless it has held ones.
func (c *core) frontier() int64 {
	seq := int64(maxSeq)
	if !c.backlog || c.draining || len(c.queues) > 0 || len(c.work.moves)+len(c.work.sentHeld) > 0 ||
		len(c.work.sent) > c.unwritten/2 || c.work.freed > c.unwrittenBytes/2 {
		return seq
	}
	for _, l := range c.ready {
		if len(l.rows) > 0 && l.problem.err == nil {
			seq = min(seq, l.rows[0].seq)
		}
	}
	return seq
}

// wantsWrite reports whether takeWork has a write to give.
func (c *core) wantsWrite() bool {
	return !c.work.empty() && (len(c.work.sent) == 0 || c.work.lowest < c.frontier()) || slices.ContainsFunc(c.taken, (*queue).returned)
}

func (w *work) delete(r relaystore.Receipt) {
	if len(w.sent) == 0 || r.Seq < w.lowest {
		w.lowest = r.Seq
	}
	w.sent = append(w.sent, r)
}

// written takes work that was committed, and its memory.
func (c *core) written(w *work) {
	if c.backlog {
		c.spareReceipts = w.sent[:0]
	}
	c.unremoved, c.freed = c.unremoved-len(w.sent), c.freed-w.freed
	for _, m := range w.moves {
		c.unremoved -= len(m.Outbox)
	}
}

// nextQueue returns a queue whose rows may go on now, and makes it the one whose turn it is.
func (c *core) nextQueue(now time.Time) *queue {
	// The reader stops at the window, so this margin keeps a backlog from starving the queues.
	if c.draining || c.newestHeld > 0 || c.bytes >= c.room()+2*c.pageBytes {
		return nil
	}
	for i := range c.queues {
		turn := (c.turn + i) % len(c.queues)
		if q := c.queues[turn]; q.stored && !q.blocked && q.out == 0 && !now.Before(q.notBefore) && c.mayRelease(q) {
			c.turn = turn
			return q
		}
	}
	return nil
}

func (c *core) mayRelease(q *queue) bool {
	t := q.topic
	return t.known && t.shut() == "" && (q.Gate == relaystore.KeyGate || !c.flooded(t))
}

// fetched takes the result of the fetch.
func (c *core) fetched(p *page, now time.Time) {
	f := c.fetch
	q, t := f.queue, f.queue.topic
	if len(p.rows) > 0 {
		c.taken = append(c.taken, q)
	}
	if f.spoiled || !c.mayRelease(q) {
		c.spoil()
		c.fetch = nil
		return
	}
	c.fetch, q.probing, t.usedAt = nil, false, now
	q.block(p.end == relaystore.AtRefused)
	q.out += len(p.rows)
	if p.end == relaystore.AtEnd {
		q.stored, q.next = false, maxSeq
	} else if n := len(p.rows); n > 0 {
		q.next = p.rows[n-1].seq + 1
	}
	c.keep(p)
	for i := range p.rows {
		p.rows[i].from = q
		c.pass(t, &p.rows[i], q.Gate)
	}
	for _, r := range f.tail {
		if !c.stops(q, r) {
			c.pass(t, r, q.Gate)
		}
	}
}

// sawShut takes the gates that a person keeps shut. For keys it is only a hint, and may be
// stale: a fetch stops at a refused message by itself.
func (c *core) sawShut(gates []relaystore.Queue) {
	shut := make(map[relaystore.Queue]bool, len(gates))
	c.paused = map[string]bool{}
	for _, g := range gates {
		shut[g] = true
		if g.Gate == relaystore.TopicGate {
			c.paused[g.Topic] = true
		}
	}
	for _, t := range c.topics {
		t.paused = c.paused[t.name]
	}
	for _, q := range c.queues {
		q.block(q.blocked && shut[q.Queue])
	}
}

package schedule

import "container/heap"

const (
	// MaxBatchBytes ends a batch early, to bound what one statement carries.
	MaxBatchBytes = 8 << 20
	// ParkBatch is the most messages that one transaction parks.
	ParkBatch = 200
	// MaxTracked stops fetching when so many messages have followed one that is not done.
	MaxTracked = 200_000
)

// Work is what a worker does with the messages that it takes.
type Work int

const (
	// Run is for keys that nothing is known to hold.
	Run Work = iota
	// Park is for keys that a parked message holds.
	Park
)

// A Partition is the unfinished messages of one partition, in a queue for each key.
//
// Invariant KeyOrder: one worker at a time has a key, and it gets that key's oldest messages.
type Partition[M Message] struct {
	held    func(KeyID) bool
	keys    map[KeyID]*keyQueue[M]
	waiting [2]keyHeap[M] // by Work; a key is in one of these unless a worker has it
	offsets offsets
	bytes   int
}

type keyQueue[M Message] struct {
	id   KeyID
	msgs []M
}

// NewPartition returns an empty partition. It asks held about a key each time that the key begins to wait.
func NewPartition[M Message](held func(KeyID) bool) *Partition[M] {
	return &Partition[M]{held: held, keys: map[KeyID]*keyQueue[M]{}, offsets: offsets{next: -1}}
}

// Add queues the unfinished messages of a fetch, in order of offset. next is the offset after the fetch.
func (p *Partition[M]) Add(msgs []M, next int64) {
	f := p.offsets.add(len(msgs), next)
	for i, m := range msgs {
		e := m.Entry()
		e.fetch, e.index, f.offsets[i] = f, i, e.Offset
		p.bytes += e.Bytes
		if q := p.keys[e.Key]; q != nil {
			q.msgs = append(q.msgs, m)
			continue
		}
		q := &keyQueue[M]{id: e.Key, msgs: []M{m}}
		p.keys[q.id] = q
		p.wait(q)
	}
	p.offsets.advance()
}

func (p *Partition[M]) wait(q *keyQueue[M]) {
	w := Run
	if p.held(q.id) {
		w = Park
	}
	heap.Push(&p.waiting[w], q)
}

// Waiting returns how many keys wait for a worker.
func (p *Partition[M]) Waiting(w Work) int { return len(p.waiting[w]) }

// Next returns the first offset that is not done, or -1 before the first fetch.
func (p *Partition[M]) Next() int64 { return p.offsets.next }

// HasRoom reports whether the partition may fetch, when so many partitions have equal shares of maxBytes.
func (p *Partition[M]) HasRoom(maxBytes, partitions int) bool {
	return p.bytes < max(maxBytes/max(partitions, 1), 1) && p.offsets.tracked < MaxTracked
}

// A Batch is the messages that one worker has taken, in order within each key.
type Batch[M Message] struct {
	Messages []M
	heads    []head[M]
}

// A head is the first n messages of a key.
type head[M Message] struct {
	*keyQueue[M]
	n int
}

// Take returns the oldest message that waits, and as many more as may share its transaction.
// Some key must be waiting. The keys stay with the caller until [Partition.Return].
func (p *Partition[M]) Take(w Work) (b Batch[M]) {
	waiting := &p.waiting[w]
	group := (*waiting)[0].msgs[0].Entry().Group
	size := max(group.Size, 1)
	if w == Park {
		size = ParkBatch
	}
	var (
		skipped []*keyQueue[M]
		bytes   int
	)
	full := func() bool { return len(b.Messages) == size || bytes >= MaxBatchBytes }
	for len(*waiting) > 0 && !full() && len(skipped) < size {
		h := head[M]{keyQueue: heap.Pop(waiting).(*keyQueue[M])}
		for _, m := range h.msgs {
			e := m.Entry()
			if len(b.Messages) > 0 && (full() || w == Run && !group.Admits(e.Group)) {
				break
			}
			b.Messages, bytes = append(b.Messages, m), bytes+e.Bytes
			h.n++
		}
		if h.n > 0 {
			b.heads = append(b.heads, h)
		} else {
			skipped = append(skipped, h.keyQueue)
		}
	}
	for _, q := range skipped {
		heap.Push(waiting, q)
	}
	return b
}

// Return takes back a batch's keys. The messages that are not done stay first in their queues.
func (p *Partition[M]) Return(b Batch[M]) {
	for _, h := range b.heads {
		start := h.n
		for i := h.n - 1; i >= 0; i-- {
			if e := h.msgs[i].Entry(); e.Done {
				e.fetch.done[e.index] = true
				p.bytes -= e.Bytes
			} else {
				start--
				h.msgs[start] = h.msgs[i]
			}
		}
		clear(h.msgs[:start])
		if h.msgs = h.msgs[start:]; len(h.msgs) == 0 {
			delete(p.keys, h.id)
		} else {
			p.wait(h.keyQueue)
		}
	}
	p.offsets.advance()
}

// A keyHeap gives the key with the oldest message first, so that the finished prefix keeps moving.
type keyHeap[M Message] []*keyQueue[M]

func (h keyHeap[M]) Len() int { return len(h) }
func (h keyHeap[M]) Less(i, j int) bool {
	return h[i].msgs[0].Entry().Offset < h[j].msgs[0].Entry().Offset
}
func (h keyHeap[M]) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *keyHeap[M]) Push(q any)   { *h = append(*h, q.(*keyQueue[M])) }
func (h *keyHeap[M]) Pop() any {
	last := len(*h) - 1
	q := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return q
}

package schedule

import (
	"container/heap"
	"container/list"
	"time"
)

// A key is one key's unfinished messages. It is in a queue, in a turn, or blocked.
type key[M Message] struct {
	id        KeyID
	partition *Partition[M]
	msgs      []M
	bytes     int
	// requested is the sequence number of a request, or zero.
	requested int64
	blocked   bool
	// aside means that it is to be parked when it next waits.
	aside bool
	// hotSince is when its backlog began to look long, or zero.
	hotSince time.Time

	// These are set while it is in a queue.
	queue *queue[M]
	rank  int64
	index int
	place *list.Element
	since time.Time
}

func (k *key[M]) first() *Entry { return k.msgs[0].Entry() }

type queueID struct {
	route int
	work  Work
}

// A queue is the keys of one partition and flow that wait for one kind of work.
type queue[M Message] struct {
	partition *Partition[M]
	flow      *flow[M]
	work      Work
	// place is in the flow's list, while the queue has keys.
	place *list.Element
	bytes int

	byOffset keyHeap[M]
	byWait   list.List
	// overtook is whether the last pick went by waiting time.
	overtook bool
	// tried is the key of the last trial turn, and has had them all since triedSince.
	tried      *key[M]
	triedSince time.Time
}

// overtakeAfter is how long a key waits behind older messages before it may overtake them.
const overtakeAfter = 500 * time.Millisecond

// pick gives the key with the oldest message, so that the finished prefix keeps moving. But every other time it gives
// the one that has waited longest, or busy keys would keep a later one waiting until their backlogs were gone.
func (q *queue[M]) pick(now time.Time) *key[M] {
	longest := q.byWait.Front().Value.(*key[M])
	if q.overtook = !q.overtook && now.Sub(longest.since) >= overtakeAfter; q.overtook {
		return longest
	}
	return q.byOffset[0]
}

// newest gives the key that began to wait last.
func (q *queue[M]) newest() *key[M] { return q.byWait.Back().Value.(*key[M]) }

func (s *Scheduler[M]) enqueue(k *key[M], route int, w Work, now time.Time) {
	p := k.partition
	q := p.queues[queueID{route, w}]
	if q == nil {
		q = &queue[M]{partition: p, flow: s.flow(p.topic, route), work: w}
		p.queues[queueID{route, w}] = q
	}
	if q.place == nil {
		if !q.flow.backlogged() {
			s.backlogged = append(s.backlogged, q.flow)
		}
		q.place = q.flow.queues[w].PushBack(q)
	}
	if k.rank = k.requested; k.rank == 0 {
		k.rank = k.first().Offset
	}
	k.queue, k.since, k.place = q, now, q.byWait.PushBack(k)
	if k.first().preempted { // it has had its trial
		q.byWait.MoveToFront(k.place)
	}
	heap.Push(&q.byOffset, k)
	q.bytes += k.bytes
}

func (s *Scheduler[M]) dequeue(k *key[M]) {
	q := k.queue
	heap.Remove(&q.byOffset, k.index)
	q.byWait.Remove(k.place)
	q.bytes -= k.bytes
	k.queue, k.place = nil, nil
	if len(q.byOffset) > 0 {
		return
	}
	q.flow.queues[q.work].Remove(q.place)
	if q.place = nil; !q.flow.backlogged() {
		s.backlogged = without(s.backlogged, q.flow)
	}
}

// waiting reports whether keys of p wait to run a route's handler.
func (p *Partition[M]) waiting(route int) bool {
	q := p.queues[queueID{route, Run}]
	return q != nil && q.place != nil
}

type keyHeap[M Message] []*key[M]

func (h keyHeap[M]) Len() int           { return len(h) }
func (h keyHeap[M]) Less(i, j int) bool { return h[i].rank < h[j].rank }
func (h keyHeap[M]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}
func (h *keyHeap[M]) Push(k any) {
	k.(*key[M]).index = len(*h)
	*h = append(*h, k.(*key[M]))
}
func (h *keyHeap[M]) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return k
}

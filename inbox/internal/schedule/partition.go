package schedule

import (
	"slices"
	"time"
)

// A Partition is the unfinished messages of one partition or replay, by key.
type Partition[M Message] struct {
	topic   *topic[M]
	keys    map[KeyID]*key[M]
	queues  map[queueID]*queue[M]
	offsets offsets
	// blocked are the keys whose first messages wait for something outside.
	blocked []*key[M]
	// suspended counts the reasons for which it gets no turns.
	suspended int
	// parking is set during its Park turn. It has one at a time, so that its messages gather.
	parking bool

	// bytes is what it holds. Of that, blockedBytes is in blocked, and fetchedBytes has yet to be added.
	bytes, blockedBytes, fetchedBytes int
	// unreadBytes, which count among blockedBytes, are fetched records that an outage keeps from being read.
	unreadBytes int
	// reserves is whether the room that it wants is for a fetch right now.
	reserves bool
	// fetched is the offset after the last fetch, and ahead has samples of what was seen beyond it.
	fetched int64
	ahead   map[sampleID]sample
	// A backlog kept it from fetching from crowdedSince to crowdedAt, and one last moved aside for it at movedAt.
	crowdedSince, crowdedAt, movedAt time.Time
}

func newPartition[M Message](t *topic[M]) *Partition[M] {
	return &Partition[M]{topic: t, keys: map[KeyID]*key[M]{}, queues: map[queueID]*queue[M]{}, offsets: offsets{next: -1},
		ahead: map[sampleID]sample{}}
}

// Next returns the first offset that is not done, or -1 before the first fetch.
func (p *Partition[M]) Next() int64 { return p.offsets.next }

// Suspend gives p no more turns until [Partition.Resume] has been called as often.
func (p *Partition[M]) Suspend() { p.suspended++ }

// Resume undoes a [Partition.Suspend].
func (p *Partition[M]) Resume() { p.suspended-- }

// Open adds an empty partition, of a topic that so many routes fit.
func (s *Scheduler[M]) Open(topic string, routes int) *Partition[M] {
	t := s.topic(topic)
	t.routes = routes
	if len(t.partitions) == 0 {
		s.fetchedTopics++
	}
	p := newPartition(t)
	t.partitions, s.partitions = append(t.partitions, p), append(s.partitions, p)
	return p
}

// Close forgets a partition and its messages. Its turns and its fetch must have finished.
func (s *Scheduler[M]) Close(p *Partition[M]) {
	for _, k := range p.keys {
		if k.queue != nil {
			s.dequeue(k)
		}
	}
	s.SetUnread(p, 0)
	s.charge(p, -p.bytes, -p.blockedBytes)
	t := p.topic
	t.partitions, s.partitions = without(t.partitions, p), without(s.partitions, p)
	if len(t.partitions) == 0 {
		s.fetchedTopics--
	}
}

// Add queues the unfinished messages of a fetch, in order of offset. next is the offset after the fetch.
func (s *Scheduler[M]) Add(p *Partition[M], msgs []M, next int64, now time.Time) {
	s.charge(p, -p.fetchedBytes, 0)
	p.fetchedBytes, p.fetched = 0, next
	f := p.offsets.add(len(msgs), next)
	for i, m := range msgs {
		e := m.Entry()
		e.fetch, e.index, f.offsets[i] = f, i, e.Offset
		k := p.keys[e.Key]
		if k == nil {
			k = &key[M]{id: e.Key, partition: p}
			p.keys[k.id] = k
		}
		k.msgs = append(k.msgs, m)
		if s.resize(k, e.Bytes); len(k.msgs) == 1 {
			s.wait(k, now)
		}
	}
	p.offsets.advance()
}

// resize accounts for messages that a key has gained or lost.
func (s *Scheduler[M]) resize(k *key[M], bytes int) {
	k.bytes += bytes
	if k.queue != nil {
		k.queue.bytes += bytes
	}
	if k.blocked {
		s.charge(k.partition, bytes, bytes)
	} else {
		s.charge(k.partition, bytes, 0)
	}
}

// wait puts a key where its first message belongs.
func (s *Scheduler[M]) wait(k *key[M], now time.Time) {
	e, p := k.first(), k.partition
	e.Park, k.aside = e.Park || k.aside, false
	switch {
	case e.waits():
		k.blocked, p.blocked = true, append(p.blocked, k)
		s.charge(p, 0, k.bytes)
	case e.Park: // no handler's breaker has a say in this
		s.enqueue(k, NoRoute, Park, now)
	case s.held(k.id):
		s.enqueue(k, e.Route, Park, now)
	default:
		s.enqueue(k, e.Route, Run, now)
	}
}

// Recheck lets the keys go on whose messages have stopped waiting for something outside.
func (s *Scheduler[M]) Recheck(now time.Time) {
	for _, p := range s.partitions {
		s.RecheckIn(p, now)
	}
}

// RecheckIn is [Scheduler.Recheck] for one partition.
func (s *Scheduler[M]) RecheckIn(p *Partition[M], now time.Time) {
	blocked := p.blocked
	p.blocked = nil
	s.charge(p, 0, p.unreadBytes-p.blockedBytes)
	for _, k := range blocked {
		k.blocked = false
		s.wait(k, now)
	}
}

// giveBack takes back a key from a turn that had its first n messages. Those that are not done stay first.
func (s *Scheduler[M]) giveBack(k *key[M], n int, now time.Time) {
	start := n
	for _, m := range slices.Backward(k.msgs[:n]) {
		if e := m.Entry(); e.Done {
			e.fetch.done[e.index] = true
			s.resize(k, -e.Bytes)
		} else {
			start--
			k.msgs[start] = m
		}
	}
	clear(k.msgs[:start])
	if k.msgs = k.msgs[start:]; len(k.msgs) == 0 {
		delete(k.partition.keys, k.id)
	} else {
		s.wait(k, now)
	}
}

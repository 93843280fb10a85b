package schedule

import "time"

const (
	// MaxBatchBytes ends a batch early, to bound what one statement carries.
	MaxBatchBytes = 8 << 20
	// ParkBatch is the most messages that one transaction parks.
	ParkBatch = 200
)

// A Turn is one worker's hold on some keys of a partition, or on a requested message.
type Turn[M Message] struct {
	Work Work
	// Messages are in order within each key.
	Messages []M

	partition *Partition[M]
	flow      *flow[M]
	heads     []head[M]
	started   time.Time
	// lengthy is what was expected of it, and slow whether it has taken SlowAfter.
	lengthy, slow bool
	// inTheWay means that one of its keys is to move aside.
	inTheWay bool
	// preempt.go explains these.
	trial, preempted bool
}

// A head is the first n messages of a key.
type head[M Message] struct {
	*key[M]
	n int
}

func (t *Turn[M]) requested() bool { return t.partition == t.partition.topic.requests }

// start takes the next message of q, and as many more as may share its transaction.
func (s *Scheduler[M]) start(q *queue[M], now time.Time) *Turn[M] {
	f := q.flow
	t := &Turn[M]{Work: q.work, partition: q.partition, flow: f, started: now, lengthy: f.perTurn >= lengthy}
	f.queues[q.work].MoveToBack(q.place)

	t.trial = !f.route.onTrial && q.needsTrial()
	k := q.pick(now)
	size := max(k.first().Group.Size, 1)
	switch probe := f.breaker.holdsBack(q.work); {
	case probe && !t.requested():
		// The oldest keys may be the reason that it is open. A later one shows sooner whether the handler works.
		k, size = q.newest(), 1
	case t.requested(), q.work == Run && !t.trial && k.first().Single:
		size = 1
	case q.work == Park:
		size = f.breaker.parkable()
	case t.trial:
		k, size = q.pickForTrial(now), 1
	}
	f.route.onTrial = f.route.onTrial || t.trial
	if q.work != Park {
		s.lastWork = q.work
	}
	s.fill(t, k, size)
	f.breaker.started(q.work, len(t.Messages), now)

	s.sequence++
	f.served, f.route.served = s.sequence, s.sequence
	if q.work == Resume || q.work == Retry {
		f.resumedLast = q.work == Resume
	}
	s.count(t, +1)
	s.turns = append(s.turns, t)
	return t
}

// fill gives t up to size messages, from k and then from the other keys of its queue.
func (s *Scheduler[M]) fill(t *Turn[M], k *key[M], size int) {
	q, group, bytes := k.queue, k.first().Group, 0
	full := func() bool { return len(t.Messages) == size || bytes >= MaxBatchBytes }
	joins := func(e *Entry) bool {
		if full() || e.waits() {
			return false
		}
		// Another handler's message could hold up all the rest, so it joins only while that handler does well.
		return t.Work == Park || group.Admits(e.Group) && !e.Single &&
			(e.Route == t.flow.Route || s.flow(t.partition.topic, e.Route).doesWell())
	}
	for {
		s.dequeue(k)
		h := head[M]{key: k}
		for ; h.n < len(k.msgs) && (h.n == 0 || joins(k.msgs[h.n].Entry())); h.n++ {
			t.Messages, bytes = append(t.Messages, k.msgs[h.n]), bytes+k.msgs[h.n].Entry().Bytes
		}
		t.heads = append(t.heads, h)
		if len(q.byOffset) == 0 || !joins(q.byOffset[0].first()) {
			return
		}
		k = q.byOffset[0]
	}
}

func (f *flow[M]) doesWell() bool {
	return f.perTurn > 0 && f.perMessage < slowPace && f.slow == 0 && !f.breaker.open
}

// Finish ends a turn. A partition's messages that are not done stay first in their keys.
func (s *Scheduler[M]) Finish(t *Turn[M], now time.Time) {
	s.count(t, -1)
	s.turns = without(s.turns, t)
	f := t.flow
	if t.Work != Park {
		took := max(min(now.Sub(t.started), SlowAfter), 1)
		f.perTurn, f.perMessage = average(f.perTurn, took), average(f.perMessage, took/time.Duration(len(t.Messages)))
		if !t.slow {
			f.streak++
			f.route.streak++
		} else if applied := t.Messages[0].Entry().Applied; applied || !t.preempted {
			f.route.finishesSlowly = applied
		}
		f.route.onTrial = f.route.onTrial && !t.trial
		for _, m := range t.Messages {
			e := m.Entry()
			if e.preempted = e.preempted || t.preempted; e.Applied {
				s.succeeded(s.flow(t.partition.topic, e.Route))
			}
		}
	}
	if !t.requested() {
		for _, h := range t.heads {
			s.giveBack(h.key, h.n, now)
		}
		t.partition.offsets.advance()
	}
	if f.running == 0 && !f.backlogged() {
		if f.streak = 0; f.route.running == 0 {
			f.route.streak = 0
		}
	}
}

func average(usual, sample time.Duration) time.Duration {
	if usual == 0 {
		return sample
	}
	return usual + (sample-usual)/4
}

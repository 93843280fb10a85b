package plan

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// A queue stands for the held rows of one topic, partition or key.
type queue struct {
	relaydata.Queue
	topic  *topic
	reason state.Reason
	// stored means that the table may have rows that are not in memory. None is numbered below next.
	stored bool
	next   int64
	// inMemory counts its fetched rows. The queue is fetched only at zero, so no row is read twice.
	inMemory int
	// blocked means that it has a refused message.
	blocked bool
	// probing means that its messages failed last time, so the next fetch is small and waits for notBefore.
	probing   bool
	notBefore time.Time
}

func (q *queue) setBlocked(blocked bool) {
	if blocked && !q.blocked {
		q.topic.blockedKeys++
	} else if q.blocked && !blocked {
		q.topic.blockedKeys--
	}
	q.blocked = blocked
}

// returned reports whether all the rows that were fetched from q have left memory.
func (q *queue) returned() bool { return q.inMemory == 0 }

// queue finds or makes a queue.
func (p *Planner) queue(t *topic, level relaydata.Level, slot int64) *queue {
	q, index, reason := t.queue, t.keyQueues, state.HeldUnavailable
	switch level {
	case relaydata.PartitionLevel:
		q, index = t.partitionQueues[slot], t.partitionQueues
	case relaydata.KeyLevel:
		q, reason = t.keyQueues[slot], state.HeldBehind
	case relaydata.TopicLevel:
	}
	if q != nil {
		return q
	}
	q = &queue{Queue: relaydata.Queue{Topic: t.name, Level: level, Slot: slot}, topic: t, reason: reason, next: maxSeq}
	if level == relaydata.TopicLevel {
		t.queue = q
	} else {
		index[slot] = q
	}
	p.queues = append(p.queues, q)
	return q
}

// dropEmptyQueues forgets the queues that have no rows anywhere.
func (p *Planner) dropEmptyQueues() {
	p.queues = slices.DeleteFunc(p.queues, func(q *queue) bool {
		if q.stored || q.inMemory > 0 {
			return false
		}
		switch q.Level {
		case relaydata.TopicLevel:
			q.topic.queue = nil
		case relaydata.PartitionLevel:
			delete(q.topic.partitionQueues, q.Slot)
		case relaydata.KeyLevel:
			delete(q.topic.keyQueues, q.Slot)
		}
		return true
	})
}

// hold moves a row from memory to q.
func (p *Planner) hold(r *Row, q *queue, reason state.Reason) {
	if q.Level != relaydata.KeyLevel {
		q.reason = reason
	}
	if r.from != q {
		p.write.move(r, q, reason)
	}
	p.markStored(r, q)
}

// markStored frees a row that is in q's part of the table, or will be after the next write.
func (p *Planner) markStored(r *Row, q *queue) {
	q.stored, q.next = true, min(q.next, r.Seq)
	p.free(r)
	if p.fetching(q) {
		p.invalidateFetch()
	}
}

// Unhindered reports whether nothing is held or paused, so that an empty [Planner.SetBlocked] would change nothing.
func (p *Planner) Unhindered() bool { return len(p.queues)+len(p.paused) == 0 && !p.evicted }

// SetBlocked takes the queues that only a person can release: those of paused topics and of refused keys.
// For keys it is only a hint, and may be out of date, since a fetch stops at a refused message by itself.
func (p *Planner) SetBlocked(queues []relaydata.Queue) {
	blocked := make(map[relaydata.Queue]bool, len(queues))
	p.paused = map[string]bool{}
	for _, q := range queues {
		blocked[q] = true
		if q.Level == relaydata.TopicLevel {
			p.paused[q.Topic] = true
		}
	}
	for _, t := range p.topics {
		t.paused = p.paused[t.name]
	}
	for _, q := range p.queues {
		q.setBlocked(q.blocked && blocked[q.Queue])
	}
}

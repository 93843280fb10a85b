package plan

import (
	"maps"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
)

// Past 10,000 topics, the planner evicts a blocked topic whose messages are all in its topic queue. From then on it
// assumes that each new topic has such a queue, and the maintainer reloads the evicted topics from the table in
// rotation.

type topic struct {
	name   string
	usedAt time.Time
	paused bool

	// known means that a lookup has answered. Until then the rows wait in unrouted.
	known    bool
	unrouted []*Row
	route    transport.Route
	failure  failure // the route's
	// partitions has each partition that the topic has had in this term.
	partitions []*partition

	// layout is as stored, or as the next write will store it.
	layout       relaydata.Layout
	layoutRead   bool
	surveyedAt   time.Time
	afterHeaders map[string]string

	queue           *queue
	partitionQueues map[int64]*queue
	keyQueues       map[int64]*queue
	blockedKeys     int

	// keyless is the partition for the rows without a key of the page numbered keylessPage.
	keyless     *partition
	keylessPage int
	// quota is the last wait for a quota, which ends at quotaUntil.
	quota      failure
	quotaUntil time.Time
}

// topic finds or makes a topic.
func (p *Planner) topic(name string) *topic {
	t := p.topics[name]
	if t == nil {
		t = &topic{name: name, paused: p.paused[name], partitionQueues: map[int64]*queue{}, keyQueues: map[int64]*queue{}}
		p.topics[name], p.newTopics = t, true
		if p.evicted {
			q := p.queue(t, relaydata.TopicLevel, 0)
			q.stored, q.next = true, minSeq
		}
	}
	return t
}

// holdReason returns why none of the topic's messages may be sent, or "".
func (t *topic) holdReason() state.Reason {
	if t.paused {
		return state.HeldPaused
	}
	return t.failure.reason
}

func (p *Planner) flooded(t *topic) bool { return t.blockedKeys >= p.limits.MaxRefused }

// unused reports whether the topic has no messages.
func (t *topic) unused() bool { return t.queue == nil && t.idle() }

// idle reports whether the topic has no messages outside its topic queue.
func (t *topic) idle() bool {
	return len(t.unrouted) == 0 && len(t.partitionQueues)+len(t.keyQueues) == 0 &&
		!slices.ContainsFunc(t.partitions, func(part *partition) bool { return len(part.rows) > 0 })
}

// forgetAfter is how long a topic without messages is remembered.
const forgetAfter = time.Hour

// forgetTopics drops the topics that are long unused. Beyond the limit it also evicts blocked topics whose
// messages are all in their topic queue, and then unused ones. A message or [Planner.Reload] brings a topic back.
func (p *Planner) forgetTopics(now time.Time) {
	p.dropEmptyQueues()
	maps.DeleteFunc(p.topics, func(_ string, t *topic) bool { return t.unused() && now.Sub(t.usedAt) > forgetAfter })
	tooMany := func() bool { return len(p.topics) > p.limits.MaxTopics }
	if !tooMany() {
		return
	}
	for name, t := range p.topics {
		if q := t.queue; tooMany() && t.known && t.holdReason() != "" && q != nil && q.inMemory == 0 && !p.fetching(q) && t.idle() {
			q.stored, p.evicted = false, true
			delete(p.topics, name)
		}
	}
	p.dropEmptyQueues()
	maps.DeleteFunc(p.topics, func(_ string, t *topic) bool { return tooMany() && t.unused() })
}

// WantsReload reports whether topics were evicted and there is room to bring some back.
// A topic is evicted only after a lookup, so without that bound reloaded ones would pile up in an outage.
func (p *Planner) WantsReload() bool { return p.evicted && len(p.topics) < 2*p.limits.MaxTopics }

// Reload brings back the topics of these queues.
func (p *Planner) Reload(queues []relaydata.Queue) {
	for _, q := range queues {
		p.topic(q.Topic)
	}
}

// TopicCount returns the number of topics in memory.
func (p *Planner) TopicCount() int { return len(p.topics) }

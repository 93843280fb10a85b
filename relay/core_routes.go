package relay

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire/text"
)

// forgetAfter is how long a topic without messages is remembered.
const forgetAfter = time.Hour

// lookup returns the topics to ask about, and forgets those that are long unused.
func (c *core) lookup(now time.Time) []string {
	c.unknown, c.doubt = false, false
	c.dropEmptyQueues()
	maps.DeleteFunc(c.topics, func(_ string, t *topic) bool {
		return t.unused() && now.Sub(t.usedAt) > forgetAfter
	})
	if len(c.topics) > c.maxTopics {
		c.shelve()
	}
	return slices.Sorted(maps.Keys(c.topics))
}

// shelve forgets topics down to the limit: first those that wait, whole, at their shut gate, and then
// unused ones. A message brings its topic back, and so does recall, in turn.
func (c *core) shelve() {
	for name, t := range c.topics {
		q := t.whole
		if len(c.topics) > c.maxTopics && t.known && t.shut() != "" && q != nil && q.out == 0 && (c.fetch == nil || c.fetch.queue != q) && t.bare() {
			q.stored, c.shelved = false, true
			delete(c.topics, name)
		}
	}
	c.dropEmptyQueues()
	maps.DeleteFunc(c.topics, func(_ string, t *topic) bool { return len(c.topics) > c.maxTopics && t.unused() })
}

// recall takes topics that have held messages, once some are shelved.
func (c *core) recall(queues []relaystore.Queue) {
	for _, q := range queues {
		c.topic(q.Topic)
	}
}

func (t *topic) unused() bool { return t.whole == nil && t.bare() }

// bare reports whether a topic has no messages, except perhaps at its own gate.
func (t *topic) bare() bool {
	return len(t.unrouted) == 0 && len(t.partitions)+len(t.keys) == 0 &&
		!slices.ContainsFunc(t.lanes, func(l *lane) bool { return len(l.rows) > 0 })
}

// unreachable takes a failed lookup.
func (c *core) unreachable() { c.reachedAt, c.doubt = time.Time{}, true }

var errNoPartitions = errors.New("the topic has no partitions yet")

// A resize is a change in a topic's partition count, which moves keys.
type resize struct {
	topic    string
	from, to int
}

// routed takes the answer to a lookup that was made at asked.
func (c *core) routed(names []string, routes []transport.Route, asked, now time.Time) (resized []resize) {
	back := c.reachedAt.IsZero()
	c.reachedAt = asked
	for i, name := range names {
		t, route := c.topics[name], routes[i]
		if route.Err == nil && len(route.Leaders) == 0 {
			route.Err = errNoPartitions
		}
		was := t.route.Leaders
		if route.Err != nil {
			if t.problem.err == nil {
				t.problem.since = now
			}
			t.route, t.problem.reason, t.problem.err = transport.Route{}, reasonOf(route.Err), route.Err
		} else {
			if len(was) > 0 && len(was) != len(route.Leaders) {
				resized = append(resized, resize{name, len(was), len(route.Leaders)})
			}
			t.route, t.problem = route, problem{}
		}
		for len(t.lanes) < len(t.route.Leaders) {
			t.lanes = append(t.lanes, &lane{topic: t, partition: len(t.lanes)})
		}
		for _, l := range t.lanes {
			moved := l.leader() != "" && (l.partition >= len(was) || was[l.partition] != l.leader())
			c.reconsider(l, back || moved, now)
		}
		t.known = true
		for _, r := range t.unrouted {
			c.enter(t, r)
		}
		t.unrouted = nil
	}
	return resized
}

// reconsider gives a failing lane a fresh start if its way has changed, and may else clear it out.
func (c *core) reconsider(l *lane, changed bool, now time.Time) {
	t := l.topic
	gone := l.partition >= len(t.route.Leaders) && t.problem.err == nil
	switch {
	case l.problem.err == nil:
	case changed, len(l.rows) == 0 && (gone || t.partitions[int64(l.partition)] == nil):
		l.heal()
	default:
		c.makeWay(l, now)
	}
}

// troubled reports whether messages wait for a route to change.
func (c *core) troubled() bool {
	for _, t := range c.topics {
		if t.problem.err != nil && !t.unused() || len(t.partitions) > 0 {
			return true
		}
	}
	return false
}

// maxListed bounds the waits and the topics in a heartbeat.
const maxListed = 500

// report returns each topic's partition count, and what takes no messages now.
func (c *core) report(now time.Time) (partitions map[string]int, waits []relaystore.Wait) {
	partitions = map[string]int{}
	add := func(t *topic, partition int, p problem) {
		if len(waits) < maxListed {
			waits = append(waits, relaystore.Wait{
				Topic: t.name, Partition: partition, Reason: string(p.reason), Error: text.Storable(p.err.Error(), maxError), Since: p.since,
			})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.topics)) {
		t := c.topics[name]
		if t.problem.err != nil {
			if !t.unused() {
				add(t, -1, t.problem)
			}
			continue
		}
		if c.flooded(t) {
			add(t, -1, problem{Flood, fmt.Errorf("%d messages stand refused; mend the cause, then redrive or discard them", c.refused), now})
		}
		if t.known && len(partitions) < maxListed {
			partitions[name] = len(t.route.Leaders)
		}
		for _, l := range t.lanes {
			if l.problem.err != nil && now.Sub(l.problem.since) >= c.holdAfter/8 {
				add(t, l.partition, l.problem)
			}
		}
	}
	return partitions, waits
}

// drained reports whether nothing more can be expected of the rows in memory.
func (c *core) drained(now time.Time) bool {
	for _, t := range c.topics {
		if len(t.unrouted) > 0 && (c.unknown || !c.doubt) {
			return false
		}
	}
	return c.fetch == nil && !slices.ContainsFunc(c.ready, func(l *lane) bool {
		return len(l.rows) > 0 && (l.problem.err == nil || now.Sub(l.problem.since) < c.holdAfter/2)
	})
}

package relay

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/relaystore"
	"github.com/postroom/postroom/internal/text"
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
	return slices.Sorted(maps.Keys(c.topics))
}

func (t *topic) unused() bool {
	return len(t.unrouted) == 0 && t.whole == nil && len(t.partitions)+len(t.keys) == 0 &&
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
func (c *core) routed(names []string, routes []Route, asked, now time.Time) (resized []resize) {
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
			t.route, t.problem.cause, t.problem.err = Route{}, causeOf(route.Err), route.Err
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
				Topic: t.name, Partition: partition, Cause: string(p.cause), Error: text.Storable(p.err.Error(), maxError), Since: p.since,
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

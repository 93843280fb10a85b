package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// place takes a row of the outbox through the three levels, to a queue or to its partition.
func (p *Planner) place(t *topic, r *Row) {
	switch reason := t.holdReason(); {
	case !t.known:
		t.unrouted = append(t.unrouted, r)
	case reason != "":
		p.hold(r, p.queue(t, relaydata.TopicLevel, 0), reason)
	case p.flooded(t):
		p.hold(r, p.queue(t, relaydata.TopicLevel, 0), state.HeldFlood)
	case !p.waitBehind(t.queue, r):
		p.placeAfter(relaydata.TopicLevel, t, r)
	}
}

// placeAfter takes a row through the levels that follow the one that it has passed.
func (p *Planner) placeAfter(passed relaydata.Level, t *topic, r *Row) {
	part := p.partitionFor(t, r)
	if passed == relaydata.TopicLevel && len(t.partitionQueues) > 0 && p.waitBehind(part.queue(), r) {
		return
	}
	if passed != relaydata.KeyLevel && len(t.keyQueues) > 0 && r.Key != nil && p.waitBehind(t.keyQueues[keySlot(r)], r) {
		return
	}
	if len(t.layout.Growths) > 0 && r.Key != nil {
		r.After = t.after(r.Key, part.number)
	}
	part.rows = append(part.rows, r)
	if !part.listed {
		part.listed, part.listedAt, p.ready = true, p.admitted, append(p.ready, part)
	}
}

// waitBehind puts r behind q's messages, if q has any, and reports whether it did.
func (p *Planner) waitBehind(q *queue, r *Row) bool {
	switch {
	case q == nil || !q.stored:
		return false
	case p.fetching(q) && !p.fetch.stale:
		// The fetch may find the queue's end. It never would if every new row went to the table.
		p.fetch.arrived = append(p.fetch.arrived, r)
	default:
		p.hold(r, q, q.reason)
	}
	return true
}

// partitionFor chooses a row's partition. Rows without a key go to the next healthy partition with each page.
func (p *Planner) partitionFor(t *topic, r *Row) *partition {
	n := len(t.route.Leaders)
	if r.Key != nil {
		return t.partitions[t.route.Partition(r.Key, n)]
	}
	if t.keyless != nil && t.keylessPage == r.page.number && t.keyless.number < n {
		return t.keyless
	}
	next := p.pages
	if t.keyless != nil {
		next = t.keyless.number + 1
	}
	for i := range n {
		t.keyless = t.partitions[(next+i)%n]
		if part := t.keyless; part.leader() != "" && part.failure.err == nil && part.queue() == nil {
			break
		}
	}
	t.keylessPage = r.page.number
	return t.keyless
}

// keySlot names the queue of a row's key. A row without a key has a queue to itself.
func keySlot(r *Row) int64 {
	key := r.Key
	if key == nil {
		key = fmt.Appendf(nil, "\x00%d %d %s", r.Seq, r.Time.UnixMicro(), r.ID)
	}
	sum := sha256.Sum256(key)
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// Package account compares what relays had acknowledged, what Kafka holds and what consumers did.
// It does no I/O and reads no clock, and its memory does not grow with the number of messages.
//
// Invariant Accounted: each acknowledged record ends in exactly one count of a [Tally], and each message in one
// [Outcome] for each consumer. Whatever the evidence leaves open has a count of its own.
//
// The files:
//
//   - comparison.go: turns acknowledgements, a round at a time, into the reads that check them.
//   - scan.go: compares the records of one read with those acknowledgements.
//   - recent.go: tells a copy from a new message.
//   - consumer.go: what a consumer did with a message.
//   - shards.go: whether exactly one of a consumer's shards took it.
package account

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
)

// MaxListed bounds each list of a result. The counts go on.
const MaxListed = 1000

// A Topic is what is to be compared.
type Topic struct {
	ID string
	// Compacted means that Kafka may remove a record from between others.
	Compacted bool
	// From and To bound the records' timestamps, in Unix milliseconds, and Spans are where Kafka's index puts those.
	// The index errs where timestamps do not rise, so a batch that was acknowledged in that time counts wherever it is.
	From, To int64
	Spans    []transport.Span
}

// A Tally is the result so far. admin.KafkaAccount describes the counts.
type Tally struct {
	Acknowledged, Present, Lost, Expired, Compacted, Replaced, Unread int64
	Records, Duplicates, Foreign, Unrecorded                          int64

	LostRanges []Range
	// LostMessages have only their place and tag.
	LostMessages []Message
}

// A Range is the offsets [From, To) of a partition.
type Range struct {
	Partition int
	From, To  int64
}

func (r Range) has(offset int64) bool { return r.From <= offset && offset < r.To }

// A Comparison takes one topic's acknowledgements in rounds. The result does not depend on their order,
// but records are read twice unless that is roughly the order of time.
type Comparison struct {
	Tally
	topic      Topic
	identify   func(*transport.Record) Message
	emit       func(Message)
	partitions map[int]*partition
	recent     recent
}

type partition struct {
	// span is where the index puts the stretch of time, and scanned is what the rounds so far have covered.
	span, scanned Range
}

// New returns a comparison that passes emit each message once, and each acknowledged record that has expired.
func New(t Topic, identify func(*transport.Record) Message, emit func(Message)) *Comparison {
	c := &Comparison{topic: t, identify: identify, emit: emit, partitions: map[int]*partition{}, recent: newRecent(recentMessages)}
	for _, s := range t.Spans {
		c.partitions[s.Partition] = &partition{Range{s.Partition, s.From, s.To}, Range{s.Partition, s.From, s.From}}
	}
	return c
}

func (c *Comparison) inTime(ms int64) bool { return c.topic.From <= ms && ms < c.topic.To }

// ofOtherTopic may be wrong about a topic's first records, since the relay learns of a new id only at its next lookup.
func (c *Comparison) ofOtherTopic(a relaydata.Ack) bool {
	return a.TopicID != c.topic.ID && a.TopicID != "" && c.topic.ID != ""
}

// Round returns the scans that check acks, which must all end before the next round. Those from around the stretch
// of time only explain records at its edges. The last round also reads what no acknowledgement has led to.
func (c *Comparison) Round(acks []relaydata.Ack, last bool) (scans []*Scan) {
	byPartition := map[int]*Scan{}
	need := func(p *partition, r Range) *Scan {
		s := byPartition[r.Partition]
		if s == nil {
			s = &Scan{Range: r, c: c, span: p.span, before: p.scanned}
			byPartition[r.Partition] = s
		}
		s.From, s.To = min(s.From, r.From, p.scanned.To), max(s.To, r.To, p.scanned.From)
		return s
	}
	for _, a := range acks {
		p, r := c.partitions[a.Partition], Range{a.Partition, a.Offset, a.End()}
		switch counts, other := c.inTime(a.Time), c.ofOtherTopic(a); {
		case p == nil || a.Offset < 0:
			r.To = r.From
		case other || !counts:
			r.From, r.To = max(r.From, p.span.From), min(r.To, p.span.To)
		}
		if r.From < r.To {
			s := need(p, r)
			s.acks = append(s.acks, ack{a, r})
		}
		c.giveUp(a, int64(a.Count)-max(r.To-r.From, 0))
	}
	for _, p := range c.partitions {
		if last && p.scanned.To < p.span.To {
			need(p, Range{p.span.Partition, p.scanned.To, p.span.To})
		}
	}
	for _, number := range slices.Sorted(maps.Keys(byPartition)) {
		s, p := byPartition[number], c.partitions[number]
		slices.SortFunc(s.acks, func(a, b ack) int { return cmp.Compare(a.From, b.From) })
		p.scanned.From, p.scanned.To = min(p.scanned.From, s.From), max(p.scanned.To, s.To)
		scans = append(scans, s)
	}
	return scans
}

// giveUp counts n records of a batch that will not be looked for.
func (c *Comparison) giveUp(a relaydata.Ack, n int64) {
	switch {
	case !c.inTime(a.Time):
		return
	case c.ofOtherTopic(a):
		c.Replaced += n
	default:
		c.Unread += n
	}
	c.Acknowledged += n
}

// A Queue is the acknowledgements that have been read from one database, and not yet compared.
type Queue struct {
	Acks []relaydata.Ack
	// Done means that the database has no more.
	Done bool
}

// Messages counts those in the queue.
func (q *Queue) Messages() (n int) {
	for _, a := range q.Acks {
		n += a.Count
	}
	return n
}

// NextRound takes from the queues what is no later than each has got to, so that several relays' batches stay in order.
// Each must have some, or be done.
func NextRound(queues []*Queue) (acks []relaydata.Ack, last bool) {
	through := int64(math.MaxInt64)
	for _, q := range queues {
		if !q.Done {
			through = min(through, slices.MaxFunc(q.Acks, func(a, b relaydata.Ack) int { return cmp.Compare(a.Time, b.Time) }).Time)
		}
	}
	for _, q := range queues {
		q.Acks = slices.DeleteFunc(q.Acks, func(a relaydata.Ack) bool {
			if a.Time <= through {
				acks = append(acks, a)
			}
			return a.Time <= through
		})
	}
	return acks, through == math.MaxInt64
}

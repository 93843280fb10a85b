package account

import (
	"cmp"
	"slices"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
)

// A Message is a record, without its content.
type Message struct {
	Partition int
	Offset    int64
	// Epoch is the leader's that wrote it.
	Epoch int32
	// ID and Type are as an inbox stores them. ID is empty if the record has expired.
	ID, Type string
	// Time is the one by which its claim expires, in Unix microseconds, or zero if it has none that can be true.
	Time int64
	// Digest is a claim's hash of the key, type and payload.
	Digest int64
	Tag    relaydata.Tag
	Format Format
}

// A Format is how a record gives its id.
type Format uint8

// The formats. NoID is for a record that has none, which an inbox names by its place.
const (
	Relayed Format = iota // with all of a relay's headers
	Header                // with only its header for the id
	Watermill
	Debezium
	CloudEvents
	NoID
	formats
)

// A Scan is the offsets that are yet to be read, in order, to check a round's acknowledgements on one partition.
type Scan struct {
	Range
	c *Comparison
	// before is what earlier rounds have read, and so counted.
	span, before Range
	acks         []ack // by From
}

// An ack is a batch, and those of its offsets that are yet to be looked for.
type ack struct {
	batch relaydata.Ack
	Range
}

// Feed takes what Kafka has from the scan's From on, and moves that to got.Next.
// It returns how many offsets of the topic's spans that has read for the first time.
func (s *Scan) Feed(got transport.Fetched) (progress int64) {
	messages, acknowledged := make([]Message, len(got.Records)), make([]bool, len(got.Records))
	for i := range got.Records {
		messages[i] = s.c.identify(&got.Records[i])
		for _, e := range got.Epochs {
			if e.From <= messages[i].Offset {
				messages[i].Epoch = e.Number
			}
		}
	}
	for k := 0; k < len(s.acks) && s.acks[k].From < got.Next; k++ {
		a := &s.acks[k]
		i, _ := slices.BinarySearchFunc(messages, a.From, func(m Message, offset int64) int { return cmp.Compare(m.Offset, offset) })
		for ; a.From < min(a.To, got.Next); a.From++ {
			wanted := Message{Partition: s.Partition, Offset: a.From, Tag: a.batch.Tag(int(a.From - a.batch.Offset))}
			taken := i < len(messages) && messages[i].Offset == a.From
			if taken && messages[i].Tag == wanted.Tag {
				acknowledged[i] = true
				s.c.Acknowledged++
				s.c.Present++
			} else {
				s.absent(a.batch, wanted, taken, got)
			}
			if taken {
				i++
			}
		}
	}
	for len(s.acks) > 0 && s.acks[0].From == s.acks[0].To {
		s.acks = s.acks[1:]
	}
	for i, m := range messages {
		// Whether it belongs without an acknowledgement, and so is counted by the first scan that reads it.
		belongs := s.span.has(m.Offset) || s.c.inTime(got.Records[i].Timestamp.UnixMilli())
		if belongs && !s.before.has(m.Offset) || !belongs && acknowledged[i] {
			s.c.count(m)
		}
		if acknowledged[i] {
			s.c.explain(m)
		}
	}
	progress = max(min(got.Next, s.span.To)-max(s.From, s.before.To), 0)
	s.From = got.Next
	return progress
}

// absent counts an acknowledged record that is not in its place. taken means that another is.
func (s *Scan) absent(batch relaydata.Ack, m Message, taken bool, got transport.Fetched) {
	c := s.c
	switch {
	case !c.inTime(batch.Time) || c.ofOtherTopic(batch):
		c.giveUp(batch, 1)
		return
	case m.Offset < s.From+got.Lost:
		c.Expired++
		c.emit(m)
	case c.topic.Compacted && !taken && m.Offset < got.End:
		c.Compacted++
	default:
		c.lose(m)
	}
	c.Acknowledged++
}

func (c *Comparison) lose(m Message) {
	if c.Lost++; len(c.LostMessages) < MaxListed {
		c.LostMessages = append(c.LostMessages, m)
	}
	if n := len(c.LostRanges); n > 0 && c.LostRanges[n-1].Partition == m.Partition && c.LostRanges[n-1].To == m.Offset {
		c.LostRanges[n-1].To++
	} else if n < MaxListed {
		c.LostRanges = append(c.LostRanges, Range{m.Partition, m.Offset, m.Offset + 1})
	}
}

// Abandon ends a scan whose records cannot be read.
func (s *Scan) Abandon() {
	for _, a := range s.acks {
		s.c.giveUp(a.batch, a.To-a.From)
	}
	s.acks, s.From = nil, s.To
}

// count takes a record. Until it is explained, it is taken for another producer's.
func (c *Comparison) count(m Message) {
	c.Records++
	key := c.recent.key(m)
	if _, seen := c.recent.get(key); seen {
		c.Duplicates++
		return
	}
	c.recent.set(key, m.Format)
	*c.unexplained(m.Format)++
	c.emit(m)
}

// explain notes that a message that was counted has been acknowledged, in this copy or another.
func (c *Comparison) explain(m Message) {
	key := c.recent.key(m)
	format, seen := c.recent.get(key)
	if !seen {
		format = m.Format
	}
	if format != explained {
		n := c.unexplained(format)
		*n = max(*n-1, 0)
		c.recent.set(key, explained)
	}
}

func (c *Comparison) unexplained(f Format) *int64 {
	if f == Relayed {
		return &c.Unrecorded
	}
	return &c.Foreign
}

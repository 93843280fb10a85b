package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire/text"
)

// A Write is the changes that the writer makes next. Writes and fetches run one at a time, in the order in which
// they were decided. So a key's rows are deleted in order, and a fetch sees all that was decided before it.
type Write struct {
	// Merged are the topics whose partition queues join their topic queue. That comes first, then Layouts, and then the rest.
	Merged  []string
	Layouts map[string]relaydata.Layout
	// Sent and SentHeld are acknowledged messages, to delete from the outbox and from held.
	Sent, SentHeld []relaydata.Receipt
	// Acks has each topic's batches since the last write. Invariant Accounted: a message's is stored with its delete, or before.
	Acks  map[string]*relaydata.Acks
	Moves []relaydata.Move
	// Returned are the queues that were fetched and have no row in memory any more.
	Returned []relaydata.Queue

	moveIndex map[destination]int
	bytes     int   // its share of Planner.unwrittenBytes
	lowest    int64 // the lowest number in Sent
}

type destination struct {
	queue  *queue
	reason state.Reason
}

// Empty reports whether w changes nothing.
func (w *Write) Empty() bool {
	return len(w.Sent)+len(w.SentHeld)+len(w.Acks)+len(w.Moves)+len(w.Returned)+len(w.Layouts) == 0
}

// SentSpans returns the numbers in Sent.
func (w *Write) SentSpans() Spans { return spansOf(seqsOf(w.Sent)) }

// SentHeldSeqs returns the numbers in SentHeld.
func (w *Write) SentHeldSeqs() []int64 { return seqsOf(w.SentHeld) }

// MovedSpans returns the numbers that Moves takes out of the outbox.
func (w *Write) MovedSpans() Spans {
	var seqs []int64
	for _, m := range w.Moves {
		seqs = append(seqs, m.Outbox...)
	}
	return spansOf(seqs)
}

func seqsOf(receipts []relaydata.Receipt) []int64 {
	seqs := make([]int64, len(receipts))
	for i, r := range receipts {
		seqs[i] = r.Seq
	}
	return seqs
}

func (w *Write) delete(r relaydata.Receipt) {
	if len(w.Sent) == 0 || r.Seq < w.lowest {
		w.lowest = r.Seq
	}
	w.Sent = append(w.Sent, r)
}

// record notes where Kafka put a batch of a partition's first rows.
func (w *Write) record(part *partition, b *transport.Batch, start time.Time) {
	if w.Acks == nil {
		w.Acks = map[string]*relaydata.Acks{}
	}
	t := part.topic
	if w.Acks[t.name] == nil {
		w.Acks[t.name] = new(relaydata.Acks)
	}
	ack := relaydata.Ack{TopicID: t.layout.TopicID, Partition: part.number, Offset: b.Offset, Time: cmp.Or(b.Time, start).UnixMilli(), Count: b.Sent}
	w.Acks[t.name].Add(ack, func(i int) []byte { return part.rows[i].ID })
}

func (w *Write) move(r *Row, q *queue, reason state.Reason) {
	i, ok := w.moveIndex[destination{q, reason}]
	if !ok {
		if w.moveIndex == nil {
			w.moveIndex = map[destination]int{}
		}
		i = len(w.Moves)
		w.moveIndex[destination{q, reason}] = i
		w.Moves = append(w.Moves, relaydata.Move{Topic: q.Topic, Level: q.Level, Slot: q.Slot, Reason: reason})
	}
	addTo(&w.Moves[i], r)
}

func (w *Write) refuse(r *Row, q *queue, reason state.Reason, err error) {
	m := relaydata.Move{Topic: q.Topic, Level: q.Level, Slot: q.Slot, Reason: reason}
	m.Error = cmp.Or(text.Storable(err.Error(), relaydata.MaxError), "Kafka refused the message")
	addTo(&m, r)
	w.Moves = append(w.Moves, m)
}

// mergeQueues adds a topic to Merged. What was on its way to a partition queue goes to the topic queue too.
func (w *Write) mergeQueues(topic string) {
	w.Merged, w.moveIndex = append(w.Merged, topic), nil
	for i := range w.Moves {
		if m := &w.Moves[i]; m.Topic == topic && m.Level == relaydata.PartitionLevel {
			m.Level, m.Slot = relaydata.TopicLevel, 0
		}
	}
}

func addTo(m *relaydata.Move, r *Row) {
	if r.from == nil {
		m.Outbox = append(m.Outbox, r.Seq)
	} else {
		m.Held = append(m.Held, r.Seq)
	}
}

// TakeWrite returns the next write, and perhaps a fetch to run after it. Report their results to
// [Planner.Written] and [Planner.Fetched] before calling it again.
func (p *Planner) TakeWrite(now time.Time) (Write, *Fetch) {
	w, limit := p.write, p.deleteLimit()
	p.write, p.spareReceipts = Write{Sent: p.spareReceipts}, nil
	w.Sent = slices.DeleteFunc(w.Sent, func(r relaydata.Receipt) bool {
		if r.Seq >= limit {
			p.write.delete(r)
		}
		return r.Seq >= limit
	})
	if len(p.write.Sent) > 0 && len(w.Sent) == 0 {
		p.write.bytes, w.bytes = w.bytes, 0
	}
	p.taken = slices.DeleteFunc(p.taken, func(q *queue) bool {
		if q.returned() {
			w.Returned = append(w.Returned, q.Queue)
		}
		return q.returned()
	})
	p.startFetch(now)
	return w, p.fetch
}

// deleteLimit is the number from which deletes wait. A backlog is sent partition by partition, so the sent rows
// beyond the oldest unsent one are scattered. Later they form long runs, which cost half as much to delete.
// A key's rows are sent in order of number, so its deletes stay in order, unless some of them are held.
func (p *Planner) deleteLimit() int64 {
	seq := int64(maxSeq)
	if !p.backlog || p.draining || len(p.queues) > 0 || len(p.write.Moves)+len(p.write.SentHeld) > 0 ||
		len(p.write.Sent) > p.limits.UnwrittenRows/2 || p.write.bytes > p.limits.UnwrittenBytes/2 {
		return seq
	}
	for _, part := range p.ready {
		if len(part.rows) > 0 && part.failure.err == nil {
			seq = min(seq, part.rows[0].Seq)
		}
	}
	return seq
}

// wantsWrite reports whether TakeWrite would return a write that is not empty.
func (p *Planner) wantsWrite() bool {
	return !p.write.Empty() && (len(p.write.Sent) == 0 || p.write.lowest < p.deleteLimit()) || slices.ContainsFunc(p.taken, (*queue).returned)
}

// Written takes a write that was committed. The planner may use the memory of its Sent again.
func (p *Planner) Written(w *Write) {
	if p.backlog {
		p.spareReceipts = w.Sent[:0]
	}
	p.unwrittenRows -= len(w.Sent)
	p.unwrittenBytes -= w.bytes
	for _, m := range w.Moves {
		p.unwrittenRows -= len(m.Outbox)
	}
}

package batch

import (
	"cmp"
	"slices"

	"github.com/postroom/postroom/internal/transport"
)

// An AbortedTxn is a transaction that a fetch reports as aborted.
type AbortedTxn struct{ Producer, FirstOffset int64 }

// An Epoch is a leader epoch, and the offset from which the batches have it.
type Epoch = transport.Epoch

// A Chunk is what one fetch gave for one partition, less the batches decoded so far.
type Chunk struct {
	// Cost is the memory that the chunk holds.
	Cost int
	// Next is the offset to fetch from next.
	Next int64
	// Unreadable means that the last batch cannot be read. It is left in, for the decoder to report.
	Unreadable bool
	// Epochs are those of its batches, in order.
	Epochs []Epoch
	// Largest is the size of its largest batch.
	Largest int

	data []byte
	// aborted has the transactions that begin in or before data and were aborted, by first offset.
	aborted []AbortedTxn
	// aborting has the producers whose aborted transaction has begun and not yet reached its marker.
	aborting map[int64]bool
}

// NewChunk reads only the batches' headers. It returns nil if data has no whole batch past the offset from.
func NewChunk(data []byte, aborted []AbortedTxn, from int64) *Chunk {
	c, whole := &Chunk{Cost: len(data) + recordCost, Next: from, aborted: aborted}, 0
	for {
		b, err := cutBatch(data[whole:])
		if err != nil {
			whole, c.Unreadable = len(data), true
		}
		if b == nil {
			break
		}
		if n, epoch := len(c.Epochs), max(b.int32(atLeaderEpoch), -1); b.next() > c.Next && (n == 0 || c.Epochs[n-1].Number != epoch) {
			c.Epochs = append(c.Epochs, Epoch{Number: epoch, From: max(b.base(), c.Next)})
		}
		whole, c.Next, c.Largest = whole+len(b), max(c.Next, b.next()), max(c.Largest, len(b))
	}
	if c.Next == from && !c.Unreadable {
		return nil
	}
	slices.SortFunc(aborted, func(a, b AbortedTxn) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	c.data = data[:whole]
	return c
}

// Empty reports whether all batches have been decoded.
func (c *Chunk) Empty() bool { return len(c.data) == 0 }

// committed reports whether b holds records for a consumer. It must see each batch once, in order.
func (c *Chunk) committed(b rawBatch) bool {
	if b.attributes()&(attrTransactional|attrControl) == 0 {
		return true
	}
	for len(c.aborted) > 0 && c.aborted[0].FirstOffset < b.next() {
		if c.aborting == nil {
			c.aborting = map[int64]bool{}
		}
		c.aborting[c.aborted[0].Producer] = true
		c.aborted = c.aborted[1:]
	}
	if b.attributes()&attrControl != 0 {
		delete(c.aborting, b.int64(atProducer)) // a producer has one transaction at a time, so this ends it
		return false
	}
	return !c.aborting[b.int64(atProducer)]
}

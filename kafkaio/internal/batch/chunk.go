package batch

import (
	"cmp"
	"slices"
)

// An AbortedTxn is a transaction that a fetch reports as aborted.
type AbortedTxn struct{ Producer, FirstOffset int64 }

// A Chunk is what one fetch gave for one partition, less the batches decoded so far.
type Chunk struct {
	// Cost is the memory that the chunk holds.
	Cost int
	// Next is the offset to fetch from next.
	Next int64
	// Unreadable means that the last batch cannot be read. It is left in, for the decoder to report.
	Unreadable bool

	data []byte
	// aborted has the transactions that begin in or before data and were aborted, by first offset.
	aborted []AbortedTxn
	// aborting has the producers whose aborted transaction has begun and not yet reached its marker.
	aborting map[int64]bool
}

// NewChunk reads only the batches' headers. It returns nil if data has no whole batch past the offset from.
func NewChunk(data []byte, aborted []AbortedTxn, from int64) *Chunk {
	whole, next, unreadable := 0, from, false
	for {
		b, err := cutBatch(data[whole:])
		if err != nil {
			whole, unreadable = len(data), true
		}
		if b == nil {
			break
		}
		whole, next = whole+len(b), max(next, b.next())
	}
	if next == from && !unreadable {
		return nil
	}
	slices.SortFunc(aborted, func(a, b AbortedTxn) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return &Chunk{data: data[:whole], Cost: len(data) + recordCost, aborted: aborted, Next: next, Unreadable: unreadable}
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

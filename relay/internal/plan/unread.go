package plan

import "slices"

const (
	// maxHoles bounds the unread ranges. Beyond it neighbours merge, and reads pass over some dead rows.
	maxHoles = 1024
	// maxSnapshots bounds the lists of writers that are kept. Beyond it the newest is replaced.
	maxSnapshots = 64
)

// Unread tracks the outbox's sequence numbers at which a message may still appear.
type Unread struct {
	// Invariant: every row that is or may become visible is in open or in taken.
	open Spans
	// taken were read and are still in the table. Every read leaves them out.
	taken     Spans
	highest   int64
	snapshots []writerSnapshot
	// Each number up to settled belongs to a transaction that has ended.
	settled  int64
	maxHoles int
}

// A writerSnapshot says that only these transactions can still commit a number up to upTo.
type writerSnapshot struct {
	upTo    int64
	writers []string
}

var everything = Spans{{Lo: minSeq, Hi: maxSeq}}

// NewUnread returns the state before the first read.
func NewUnread() *Unread {
	u := &Unread{maxHoles: maxHoles}
	u.reset()
	return u
}

func (u *Unread) reset() {
	u.open, u.snapshots, u.highest, u.settled = slices.Clone(everything), nil, minSeq-1, minSeq-1
}

// Next returns the ranges for the next read. A full scan covers the whole table, in case the
// invariant was broken from outside, as by setval.
func (u *Unread) Next(fullScan bool) Spans {
	if fullScan {
		return everything.minus(u.taken)
	}
	return u.open.minus(u.taken)
}

// Holes returns the number of open ranges that start below the highest number that was read.
func (u *Unread) Holes() int {
	if u.open[len(u.open)-1].Lo <= u.highest {
		return len(u.open)
	}
	return len(u.open) - 1
}

// SetWriters takes the transactions that held the table's write lock after the last read and before the
// next. A number is drawn under that lock, so no other transaction can commit a number below the highest.
func (u *Unread) SetWriters(writers []string) {
	if n := len(u.snapshots); n == 0 || u.snapshots[n-1].upTo < u.highest {
		u.snapshots = append(u.snapshots[:min(n, maxSnapshots-1)], writerSnapshot{u.highest, slices.Clone(writers)})
	}
	for i := range u.snapshots {
		s := &u.snapshots[i]
		s.writers = slices.DeleteFunc(s.writers, func(w string) bool { return !slices.Contains(writers, w) })
		if len(s.writers) == 0 {
			u.settled = max(u.settled, s.upTo)
		}
	}
	u.snapshots = slices.DeleteFunc(u.snapshots, func(s writerSnapshot) bool { return s.upTo <= u.settled })
}

// Found takes the numbers that a read found, and whether it reached the end of its ranges.
// It reports whether one of them lay outside the open ranges, in which case it starts afresh.
func (u *Unread) Found(found Spans, complete bool) (unexpected bool) {
	if unexpected = len(found.minus(u.open)) > 0; unexpected {
		u.reset()
	}
	reach := int64(minSeq - 1)
	if len(found) > 0 {
		reach = found[len(found)-1].Hi
		u.highest = max(u.highest, reach)
		u.open, u.taken = u.open.minus(found), u.taken.Plus(found)
	}
	if complete {
		reach = maxSeq
	}
	if upTo := min(reach, u.settled); upTo >= u.open[0].Lo {
		u.open = u.open.minus(Spans{{Lo: minSeq, Hi: upTo}})
	}
	if len(u.open) > u.maxHoles {
		u.open = u.open.coarsened(u.maxHoles * 3 / 4)
	}
	return unexpected
}

// Removed takes the numbers of rows that have left the outbox.
func (u *Unread) Removed(gone Spans) { u.taken = u.taken.minus(gone) }

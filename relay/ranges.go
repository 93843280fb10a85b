package relay

import (
	"math"
	"slices"
	"sort"

	relaystore "github.com/postroom/postroom/internal/store/relay"
)

type span = relaystore.Span

// spans is a set of numbers, as runs that ascend and do not touch.
type spans []span

// Every message's number lies between these, which leave room for arithmetic.
const (
	minSeq = math.MinInt64 / 2
	maxSeq = math.MaxInt64 - 1
)

// add takes a span that starts no lower than the last.
func (s spans) add(next span) spans {
	if n := len(s) - 1; n >= 0 && next.Lo <= s[n].Hi+1 {
		s[n].Hi = max(s[n].Hi, next.Hi)
		return s
	}
	return append(s, next)
}

// runsOf reorders seqs.
func runsOf(seqs []int64) (s spans) {
	if len(seqs) == 0 {
		return nil
	}
	// A backlog's numbers are close together, and marking them is quicker than sorting.
	if lowest, highest := slices.Min(seqs), slices.Max(seqs); uint64(highest-lowest) < 4*uint64(len(seqs)) {
		marks := make([]bool, highest-lowest+1)
		for _, n := range seqs {
			marks[n-lowest] = true
		}
		seqs = seqs[:0]
		for i, marked := range marks {
			if marked {
				seqs = append(seqs, lowest+int64(i))
			}
		}
	} else {
		slices.Sort(seqs)
	}
	for _, n := range seqs {
		s = s.add(span{Lo: n, Hi: n})
	}
	return s
}

func (s spans) plus(t spans) (sum spans) {
	for len(s) > 0 || len(t) > 0 {
		if len(s) == 0 || len(t) > 0 && t[0].Lo < s[0].Lo {
			s, t = t, s
		}
		sum, s = sum.add(s[0]), s[1:]
	}
	return sum
}

func (s spans) minus(t spans) (rest spans) {
	for _, left := range s {
		for len(t) > 0 && t[0].Hi < left.Lo {
			t = t[1:]
		}
		for _, cut := range t {
			if cut.Lo > left.Hi {
				break
			}
			if cut.Lo > left.Lo {
				rest = append(rest, span{Lo: left.Lo, Hi: cut.Lo - 1})
			}
			left.Lo = cut.Hi + 1
		}
		if left.Lo <= left.Hi {
			rest = append(rest, left)
		}
	}
	return rest
}

// coarsened returns a superset of at most n runs, made by filling the narrowest gaps.
func (s spans) coarsened(n int) (fewer spans) {
	if len(s) <= n {
		return s
	}
	gaps := make([]int, len(s)-1) // gap i follows s[i]
	for i := range gaps {
		gaps[i] = i
	}
	width := func(i int) uint64 { return uint64(s[i+1].Lo - s[i].Hi) }
	sort.SliceStable(gaps, func(a, b int) bool { return width(gaps[a]) < width(gaps[b]) })
	for _, i := range gaps[:len(s)-n] {
		s[i].Hi = s[i+1].Lo - 1
	}
	for _, next := range s {
		fewer = fewer.add(next)
	}
	return fewer
}

const (
	// maxHoles bounds the unread ranges. Beyond it neighbours merge, and reads walk over some dead rows.
	maxHoles = 1024
	// maxNotes bounds the notes that await their writers. Beyond it the newest is replaced.
	maxNotes = 64
)

// unread knows which of the outbox's numbers may still hide a message. It does no I/O.
type unread struct {
	// Invariant: every row that is or may become visible is in open or in taken.
	open spans
	// taken were read and are still in the table. They are left out of every read.
	taken   spans
	highest int64
	notes   []note
	// Each number up to settled belongs to a transaction that has ended.
	settled  int64
	maxHoles int
}

// A note says that only these transactions can still commit a number up to upTo.
type note struct {
	upTo    int64
	writers []string
}

var everything = spans{{Lo: minSeq, Hi: maxSeq}}

func newUnread() *unread {
	u := &unread{maxHoles: maxHoles}
	u.forget()
	return u
}

func (u *unread) forget() {
	u.open, u.notes, u.highest, u.settled = slices.Clone(everything), nil, minSeq-1, minSeq-1
}

// plan returns the ranges for the next read. A sweep reads the whole table, in case that the
// invariant was broken from outside, as by setval.
func (u *unread) plan(sweep bool) spans {
	if sweep {
		return everything.minus(u.taken)
	}
	return u.open.minus(u.taken)
}

// hasHoles reports whether some number below the highest is unaccounted for.
func (u *unread) hasHoles() bool { return u.open[0].Lo <= u.highest }

// sawWriters takes the transactions that held the table's write lock after the last read and before
// the next. A number is drawn under that lock, so no other can commit a number that is passed already.
func (u *unread) sawWriters(writers []string) {
	if n := len(u.notes); n == 0 || u.notes[n-1].upTo < u.highest {
		u.notes = append(u.notes[:min(n, maxNotes-1)], note{u.highest, slices.Clone(writers)})
	}
	for i := range u.notes {
		n := &u.notes[i]
		n.writers = slices.DeleteFunc(n.writers, func(w string) bool { return !slices.Contains(writers, w) })
		if len(n.writers) == 0 {
			u.settled = max(u.settled, n.upTo)
		}
	}
	u.notes = slices.DeleteFunc(u.notes, func(n note) bool { return n.upTo <= u.settled })
}

// read takes the numbers that a read found, and whether it got to the end of its ranges.
// It reports whether one of them had been given up as passed.
func (u *unread) read(found spans, complete bool) (stray bool) {
	if stray = len(found.minus(u.open)) > 0; stray {
		u.forget()
	}
	reach := int64(minSeq - 1)
	if len(found) > 0 {
		reach = found[len(found)-1].Hi
		u.highest = max(u.highest, reach)
		u.open, u.taken = u.open.minus(found), u.taken.plus(found)
	}
	if complete {
		reach = maxSeq
	}
	if upTo := min(reach, u.settled); upTo >= u.open[0].Lo {
		u.open = u.open.minus(spans{{Lo: minSeq, Hi: upTo}})
	}
	if len(u.open) > u.maxHoles {
		u.open = u.open.coarsened(u.maxHoles * 3 / 4)
	}
	return stray
}

// removed takes numbers whose rows have left the table.
func (u *unread) removed(gone spans) { u.taken = u.taken.minus(gone) }

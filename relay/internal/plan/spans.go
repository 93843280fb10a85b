package plan

import (
	"math"
	"slices"
	"sort"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

type span = relaydata.Span

// Spans is a set of numbers, as runs that ascend and do not touch.
type Spans []span

// Every message's number lies between these, which leave room for arithmetic.
const (
	minSeq = math.MinInt64 / 2
	maxSeq = math.MaxInt64 - 1
)

// Append adds a number that is higher than all in s.
func (s Spans) Append(seq int64) Spans { return s.add(span{Lo: seq, Hi: seq}) }

// add takes a span that starts no lower than the last.
func (s Spans) add(next span) Spans {
	if n := len(s) - 1; n >= 0 && next.Lo <= s[n].Hi+1 {
		s[n].Hi = max(s[n].Hi, next.Hi)
		return s
	}
	return append(s, next)
}

// spansOf returns the set of seqs, and may reorder them.
func spansOf(seqs []int64) (s Spans) {
	slices.Sort(seqs)
	for _, n := range seqs {
		s = s.Append(n)
	}
	return s
}

// Plus returns the union of s and t.
func (s Spans) Plus(t Spans) (sum Spans) {
	for len(s) > 0 || len(t) > 0 {
		if len(s) == 0 || len(t) > 0 && t[0].Lo < s[0].Lo {
			s, t = t, s
		}
		sum, s = sum.add(s[0]), s[1:]
	}
	return sum
}

func (s Spans) minus(t Spans) (rest Spans) {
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
func (s Spans) coarsened(n int) (fewer Spans) {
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

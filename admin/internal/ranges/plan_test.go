package ranges

import (
	"slices"
	"testing"
)

func TestPlanReadsFromTheEndAndThePlacesFirst(t *testing.T) {
	p := NewPlan(100, 1000)
	for _, offset := range []int64{0, 500, 500, 1000} {
		p.AlsoFrom(offset)
	}
	for _, want := range [][]Range{{{990, 1000}, {100, 105}, {500, 505}}, {{980, 990}, {105, 110}, {505, 510}}} {
		if got := p.Next(10); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestPlanGivesOutEachOffsetOnce(t *testing.T) {
	const from, to = 3, 20
	for step := int64(1); step < to; step++ {
		for a := range int64(to + 2) {
			for b := range int64(to + 2) {
				p, given := NewPlan(from, to), map[int64]int{}
				p.AlsoFrom(a)
				p.AlsoFrom(b)
				for !p.Done() {
					for _, r := range p.Next(step) {
						for offset := r.From; offset < r.To; offset++ {
							given[offset]++
						}
					}
				}
				for offset := int64(from); offset < to; offset++ {
					if given[offset] != 1 || len(given) != to-from {
						t.Fatalf("step %d from %d and %d gave out %v", step, a, b, given)
					}
				}
			}
		}
	}
}

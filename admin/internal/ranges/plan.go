// Package ranges chooses which offsets of a partition a bounded search reads next. It does no I/O.
package ranges

import "slices"

// maxStarts is how many places a partition is read forwards from. Further ones are left out.
const maxStarts = 8

// A Range is the offsets [From, To).
type Range struct{ From, To int64 }

// A Plan reads a partition backwards from its end, and forwards from some places. It gives out each offset once.
type Plan struct {
	// left has what is yet to be given out, in order.
	left   []Range
	starts []int64
}

// NewPlan returns a plan for the offsets [from, to).
func NewPlan(from, to int64) *Plan {
	if from >= to {
		return &Plan{}
	}
	return &Plan{left: []Range{{from, to}}}
}

// AlsoFrom adds a place to read forwards from.
func (p *Plan) AlsoFrom(offset int64) {
	if len(p.starts) < maxStarts && !slices.Contains(p.starts, offset) && !p.Done() && offset < p.left[len(p.left)-1].To {
		p.starts = append(p.starts, offset)
	}
}

// Done reports whether every offset has been given out.
func (p *Plan) Done() bool { return len(p.left) == 0 }

// Next returns up to step offsets from the end of what is left, and as many shared among the places.
func (p *Plan) Next(step int64) (next []Range) {
	if p.Done() {
		return nil
	}
	last := p.left[len(p.left)-1]
	next = append(next, p.take(len(p.left)-1, Range{max(last.From, last.To-step), last.To}))
	for _, start := range p.starts {
		if i := slices.IndexFunc(p.left, func(r Range) bool { return r.To > start }); i >= 0 {
			from := max(start, p.left[i].From)
			next = append(next, p.take(i, Range{from, min(p.left[i].To, from+max(step/int64(len(p.starts)), 1))}))
		}
	}
	return next
}

// take removes r from the range at i, which contains it.
func (p *Plan) take(i int, r Range) Range {
	rest := slices.DeleteFunc([]Range{{p.left[i].From, r.From}, {r.To, p.left[i].To}}, func(r Range) bool { return r.From == r.To })
	p.left = slices.Replace(p.left, i, i+1, rest...)
	return r
}

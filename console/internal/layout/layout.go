// Package layout places the nodes of a graph whose edges run from each column to the next. It is a pure function of its input.
package layout

import (
	"cmp"
	"slices"
)

// Gap is the least room between two nodes, in pixels.
const Gap = 12

// sweeps is how often the columns are sorted. More seldom removes a crossing.
const sweeps = 4

// A Node is a box. Edges leave it from its middle, and each arrives at one of its ports.
type Node struct {
	// Height is that of its content. It grows to hold its ports.
	Height int
	Ports  []Port
}

func (n Node) portsHeight() (height int) {
	for _, p := range n.Ports {
		height += p.Height
	}
	return height
}

// A Port is the room for a label, in the middle of which edges arrive.
type Port struct {
	Height int
	// From has the nodes of the column before that lead to it, if any.
	From []int
}

// A Placed is a node with its place.
type Placed struct {
	// Index is its number in the column that was given.
	Index, Top, Height int
	// Ports are in order from the top, and centred.
	Ports []PlacedPort
}

func (p Placed) middle() int { return p.Top + p.Height/2 }

// A PlacedPort is where edges arrive, at Y, from the heights in From.
type PlacedPort struct {
	Index, Y int
	From     []int
}

// A Layout has each column's nodes in order from the top.
type Layout struct {
	Height  int
	Columns [][]Placed
}

// Arrange orders each column so that few edges cross, and puts each node as level with its neighbours as the others allow.
// No nodes overlap, and the whole is no higher than its fullest column. Ties keep the order that was given.
func Arrange(columns [][]Node) Layout {
	g := newGraph(columns)
	for sweep := range sweeps {
		for c := range columns {
			if sweep > 0 || c > 0 {
				g.sort(c, sweep > 0)
			}
		}
	}
	l, fullest := Layout{Columns: make([][]Placed, len(columns))}, 0
	for c, order := range g.order {
		top := 0
		for _, i := range order {
			height := max(columns[c][i].Height, columns[c][i].portsHeight())
			l.Columns[c] = append(l.Columns[c], Placed{Index: i, Top: top, Height: height})
			top += height + Gap
		}
		if top-Gap > l.Height {
			l.Height, fullest = top-Gap, c
		}
	}
	for c := fullest - 1; c >= 0; c-- {
		l.level(c, g.after[c], c+1)
	}
	for c := fullest + 1; c < len(columns); c++ {
		l.level(c, g.before[c], c-1)
	}
	for c := range columns {
		l.placePorts(c, columns[c])
	}
	return l
}

// A graph has, by column and index, each node's neighbours in the columns before and after.
type graph struct {
	before, after [][][]int
	order         [][]int
}

func newGraph(columns [][]Node) graph {
	var g graph
	for c, nodes := range columns {
		g.before, g.after, g.order = append(g.before, make([][]int, len(nodes))), append(g.after, make([][]int, len(nodes))), append(g.order, nil)
		for i, n := range nodes {
			g.order[c] = append(g.order[c], i)
			for _, port := range n.Ports {
				for _, from := range port.From {
					g.before[c][i], g.after[c-1][from] = append(g.before[c][i], from), append(g.after[c-1][from], i)
				}
			}
		}
	}
	return g
}

// ranks returns how far down each node of a column is, from 0 to 1.
func (g graph) ranks(c int) []float64 {
	if c < 0 || c >= len(g.order) {
		return nil
	}
	ranks := make([]float64, len(g.order[c]))
	for at, i := range g.order[c] {
		ranks[i] = (float64(at) + 0.5) / float64(len(ranks))
	}
	return ranks
}

// sort orders a column by the mean rank of its nodes' neighbours. Those without any come last.
func (g graph) sort(c int, bothSides bool) {
	left, right, keys := g.ranks(c-1), g.ranks(c+1), make([]float64, len(g.order[c]))
	for i := range keys {
		var sides []float64
		if m, ok := mean(g.before[c][i], left); ok {
			sides = append(sides, m)
		}
		if m, ok := mean(g.after[c][i], right); ok && bothSides {
			sides = append(sides, m)
		}
		if keys[i] = 2; len(sides) > 0 {
			keys[i] = (sides[0] + sides[len(sides)-1]) / 2
		}
	}
	slices.SortStableFunc(g.order[c], func(a, b int) int { return cmp.Compare(keys[a], keys[b]) })
}

func mean[N int | float64](indexes []int, values []N) (sum N, ok bool) {
	for _, i := range indexes {
		sum += values[i]
	}
	return sum / N(max(len(indexes), 1)), len(indexes) > 0
}

// middles returns those of a column's nodes, by index.
func (l Layout) middles(c int) []int {
	middles := make([]int, len(l.Columns[c]))
	for _, p := range l.Columns[c] {
		middles[p.Index] = p.middle()
	}
	return middles
}

// level moves a packed column's nodes down towards their neighbours in a column that has been placed.
// Nodes that would overlap move together, by the mean of what they want.
func (l Layout) level(c int, neighbours [][]int, placed int) {
	nodes, middles := l.Columns[c], l.middles(placed)
	if len(nodes) == 0 {
		return
	}
	type run struct{ nodes, wishes, sum int }
	shift := func(r run) int { return r.sum / max(r.wishes, 1) }
	var runs []run
	for _, p := range nodes {
		r := run{nodes: 1}
		if wanted, ok := mean(neighbours[p.Index], middles); ok {
			r.wishes, r.sum = 1, wanted-p.middle()
		}
		for len(runs) > 0 {
			last := runs[len(runs)-1]
			if r.wishes > 0 && last.wishes > 0 && shift(last) <= shift(r) {
				break
			}
			r, runs = run{r.nodes + last.nodes, r.wishes + last.wishes, r.sum + last.sum}, runs[:len(runs)-1]
		}
		runs = append(runs, r)
	}
	room := l.Height - nodes[len(nodes)-1].Top - nodes[len(nodes)-1].Height
	for _, r := range runs {
		for i := range r.nodes {
			nodes[i].Top += min(max(shift(r), 0), room)
		}
		nodes = nodes[r.nodes:]
	}
}

// placePorts orders each node's ports as their sources are, so that its own edges do not cross.
func (l Layout) placePorts(c int, nodes []Node) {
	var middles []int
	if c > 0 {
		middles = l.middles(c - 1)
	}
	for n := range l.Columns[c] {
		p := &l.Columns[c][n]
		node := nodes[p.Index]
		for i, given := range node.Ports {
			port := PlacedPort{Index: i, Y: l.Height + 1}
			if y, ok := mean(given.From, middles); ok {
				port.Y = y
			}
			for _, from := range given.From {
				port.From = append(port.From, middles[from])
			}
			p.Ports = append(p.Ports, port)
		}
		slices.SortStableFunc(p.Ports, func(a, b PlacedPort) int { return cmp.Compare(a.Y, b.Y) })
		top := p.Top + (p.Height-node.portsHeight())/2
		for i, port := range p.Ports {
			height := node.Ports[port.Index].Height
			p.Ports[i].Y, top = top+height/2, top+height
		}
	}
}

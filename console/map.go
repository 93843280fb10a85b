package console

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console/internal/layout"
	"github.com/postroom/postroom/internal/state"
)

// This file turns the map's graph into what its template draws. map_graph.go says what is on the map.

// The heights of a node's parts in pixels, as map.css has them.
const (
	nodeFrame = 34 // its border, padding and name
	nodeLine  = 18
	nodeRow   = 20
	edgeFrame = 24 // its label, with one line
	edgeLine  = 16
)

type mapView struct {
	Height  int
	Columns []mapColumn
	// Notes say what the map lacks. Fold is the link that undoes showing every topic.
	Notes []string
	Fold  string
}

type mapColumn struct {
	Title, Class string
	// Curves lead to it from the column before, in a box 100 wide.
	Curves []mapCurve
	Nodes  []placedNode
}

type mapCurve struct{ Path, Class string }

type placedNode struct {
	mapNode
	// Above is the room between it and the node before.
	Above int
}

// flow gives up before the page does, since the map can be drawn without it.
func (r *request) flow(ctx context.Context, s *admin.Admin) *admin.Flow {
	ctx, cancel := context.WithTimeout(ctx, r.h.cfg.Timeout/4)
	defer cancel()
	flow, err := s.Flow(ctx)
	if err != nil {
		r.h.cfg.Logger.Warn("console: the map lacks a database's rates", "database", s.Name(), "error", err)
		return nil
	}
	return &flow
}

func (r *request) drawMap(answers []answer[health]) mapView {
	whole := r.Form.Get("map") == "all"
	g := newMapGraph(answers, r.lack.names(), mapOptions{
		several: r.fleet.several(), period: r.Form.Get("last"), of: r.Form.Get("of"), whole: whole, unfold: r.with("", "map", "all") + "#map",
	})
	v := g.view()
	if whole {
		v.Fold = r.with("", "map", "") + "#map"
	}
	return v
}

func (g *mapGraph) view() mapView {
	boxes := make([][]layout.Node, len(g.columns))
	for c, nodes := range g.columns {
		for _, n := range nodes {
			box := layout.Node{Height: nodeFrame + nodeLine*len(n.Lines) + nodeRow*len(n.Rows)}
			for _, e := range n.Edges {
				port := layout.Port{Height: edgeFrame + edgeLine*len(e.Stuck), From: e.sources}
				if e.Loose() {
					port.Height += edgeLine
				}
				box.Ports = append(box.Ports, port)
			}
			boxes[c] = append(boxes[c], box)
		}
	}
	placed := layout.Arrange(boxes)
	v := mapView{Height: placed.Height, Notes: g.notes}
	for c, places := range placed.Columns {
		column, bottom := mapColumn{Title: columnTitles[c], Class: columnClasses[c]}, 0
		for _, p := range places {
			n := placedNode{g.columns[c][p.Index], p.Top - bottom}
			n.Edges, bottom = nil, p.Top+p.Height
			for _, port := range p.Ports {
				e := g.columns[c][p.Index].Edges[port.Index]
				n.Edges = append(n.Edges, e)
				for _, from := range port.From {
					column.Curves = append(column.Curves, mapCurve{fmt.Sprintf("M0 %[1]dC55 %[1]d 45 %[2]d 100 %[2]d", from, port.Y), e.Class()})
				}
			}
			column.Nodes = append(column.Nodes, n)
		}
		if len(column.Nodes) > 0 {
			v.Columns = append(v.Columns, column)
		}
	}
	return v
}

// Class gives an edge its colour by what is wrong, and its weight by its rate.
func (e mapEdge) Class() string {
	weight := "idle"
	switch {
	case e.rate >= 100:
		weight = "heavy"
	case e.rate > 0:
		weight = "light"
	}
	return "is-" + string(e.tone) + " " + weight
}

// perSecond writes a rate in a few characters.
func perSecond(rate float64) string {
	switch {
	case rate <= 0:
		return "idle"
	case rate < 0.99:
		return strconv.Itoa(int(math.Ceil(rate*60))) + "/min"
	}
	return rounded(int64(math.Round(rate))) + "/s"
}

// rounded writes a large number with two digits, as 12k.
func rounded(n int64) string {
	if n < 1000 {
		return number(n)
	}
	unit := int64(math.Pow10(len(strconv.FormatInt(n, 10)) - 2))
	return compact((n + unit/2) / unit * unit)
}

func worse(a, b state.Tone) state.Tone {
	if a == state.Bad || b != state.Bad && b != state.Warn {
		return a
	}
	return b
}

package layout

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

// node has a port for each source.
func node(sources ...int) Node {
	n := Node{Height: 52}
	for _, from := range sources {
		n.Ports = append(n.Ports, Port{24, []int{from}})
	}
	return n
}

func crossings(l Layout) (n int) {
	for _, column := range l.Columns {
		var edges [][2]int
		for _, p := range column {
			for _, port := range p.Ports {
				for _, from := range port.From {
					edges = append(edges, [2]int{from, port.Y})
				}
			}
		}
		for i, a := range edges {
			for _, b := range edges[:i] {
				if (a[0]-b[0])*(a[1]-b[1]) < 0 {
					n++
				}
			}
		}
	}
	return n
}

func TestAChainIsLevel(t *testing.T) {
	l := Arrange([][]Node{{{Height: 70}}, {node(0)}, {node(0)}, nil})
	for _, column := range l.Columns[1:3] {
		if port := column[0].Ports[0]; l.Height != 70 || port.Y != 35 || port.From[0] != 35 {
			t.Errorf("got %+v", l)
		}
	}
}

func TestASourceIsLevelWithWhatItFeeds(t *testing.T) {
	l := Arrange([][]Node{{node(), node()}, {node(0), node(0), node(0), node(1)}})
	if a, b := l.Columns[0][0].Top, l.Columns[0][1].Top; a != l.Columns[1][1].Top || b != l.Columns[1][3].Top {
		t.Errorf("got %+v", l)
	}
}

func TestSeparateFlowsDoNotCross(t *testing.T) {
	// Five services have ten topics each, dealt in turn, which one consumer each reads.
	columns := [][]Node{make([]Node, 5), nil, make([]Node, 5), nil}
	for topic := range 50 {
		columns[1] = append(columns[1], node(topic%5))
		consumer := &columns[2][4-topic%5]
		consumer.Ports = append(consumer.Ports, Port{24, []int{topic}})
	}
	for _, consumer := range []int{2, 0, 4, 2} {
		columns[3] = append(columns[3], node(consumer))
	}
	if n := crossings(Arrange(columns)); n != 0 {
		t.Errorf("%d edges cross", n)
	}
}

func TestNothingOverlapsOrIsLost(t *testing.T) {
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	for range 300 {
		columns := make([][]Node, random.IntN(5))
		for c := range columns {
			for range random.IntN(12) {
				columns[c] = append(columns[c], randomNode(random, columns[:c]))
			}
		}
		l := Arrange(columns)
		if !reflect.DeepEqual(l, Arrange(columns)) {
			t.Fatalf("%v has two layouts", columns)
		}
		for c, column := range l.Columns {
			seen, free := map[int]bool{}, 0
			for _, p := range column {
				n := columns[c][p.Index]
				if p.Top < free || p.Top+p.Height > l.Height || p.Height < n.Height || len(p.Ports) != len(n.Ports) {
					t.Fatalf("%v: %+v does not fit in %+v", columns, p, l)
				}
				seen[p.Index], free = true, p.Top+p.Height+Gap
				above := p.Top
				for _, port := range p.Ports {
					given := n.Ports[port.Index]
					if port.Y-given.Height/2 < above || port.Y+given.Height/2 > p.Top+p.Height || len(port.From) != len(given.From) {
						t.Fatalf("%v: the ports of %+v do not fit", columns, p)
					}
					above = port.Y + given.Height/2
				}
			}
			if len(seen) != len(columns[c]) {
				t.Fatalf("%v: column %d is %+v", columns, c, column)
			}
		}
	}
}

func randomNode(random *rand.Rand, earlier [][]Node) Node {
	n := Node{Height: 30 + 2*random.IntN(50), Ports: make([]Port, random.IntN(5))}
	if len(earlier) > 0 {
		for i := range n.Ports {
			sources := random.Perm(len(earlier[len(earlier)-1]))
			n.Ports[i] = Port{24 + 16*random.IntN(3), sources[:min(len(sources), random.IntN(3))]}
		}
	}
	return n
}

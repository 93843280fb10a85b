package spread_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/relay/internal/spread"
)

// A world has processes that tick in turn over the same outboxes.
type world struct {
	random    *rand.ChaCha8
	now       time.Time
	outboxes  []*outbox
	processes []*process
	moves     int
}

type outbox struct {
	holder uuid.UUID
	until  time.Time
}

type process struct {
	candidates []*spread.Candidate
	seenAt     time.Time
	dead       bool
	// broken means that it gives up each lease that it has taken.
	broken bool
}

func newWorld(seed byte, outboxes int) *world {
	w := &world{random: rand.NewChaCha8([32]byte{seed}), now: time.Unix(1e9, 0)}
	for range outboxes {
		w.outboxes = append(w.outboxes, &outbox{})
	}
	return w
}

func (w *world) id() uuid.UUID { return uuid.Must(uuid.NewRandomFromReader(w.random)) }

func (w *world) start(id uuid.UUID) *process {
	p := &process{}
	for range w.outboxes {
		p.candidates = append(p.candidates, &spread.Candidate{Self: spread.ID(id, w.id()), Tick: time.Second})
	}
	w.processes = append(w.processes, p)
	return p
}

func (w *world) run(ticks int) {
	for range ticks {
		w.now = w.now.Add(time.Second)
		for _, p := range w.processes {
			for i := 0; i < len(w.outboxes) && !p.dead; i++ {
				w.tick(p, i)
			}
		}
	}
}

func (w *world) tick(p *process, i int) {
	o, c := w.outboxes[i], p.candidates[i]
	v := spread.View{Outbox: fmt.Sprint(i), Holder: o.holder, Vacant: !w.now.Before(o.until)}
	for _, other := range w.processes {
		if other != p && w.now.Sub(other.seenAt) < 5*time.Second {
			v.Peers = append(v.Peers, other.candidates[i].Self)
		}
	}
	switch p.seenAt = w.now; {
	case o.holder == c.Self && (p.broken || c.HandOver(v, w.now)):
		*o = outbox{}
		w.moves++
	case o.holder == c.Self || c.Take(v, true, w.now):
		*o = outbox{c.Self, w.now.Add(5 * time.Second)}
	}
}

func (w *world) held(p *process) (n int) {
	for i, o := range w.outboxes {
		if o.holder == p.candidates[i].Self && w.now.Before(o.until) {
			n++
		}
	}
	return n
}

func TestProcessesSpreadSettleAndTakeOver(t *testing.T) {
	const outboxes = 200
	for seed := range byte(3) {
		w := newWorld(seed, outboxes)
		w.start(w.id())
		w.run(1)
		for n := 2; n <= 4; n++ {
			before, added := w.moves, w.start(w.id())
			w.run(12)
			if moved := w.moves - before; moved != w.held(added) {
				t.Errorf("seed %d: %d moves gave process %d its %d outboxes", seed, moved, n, w.held(added))
			}
		}
		settled := w.moves
		w.run(20)
		for _, p := range w.processes {
			if n := w.held(p); n < outboxes/8 || n > outboxes*3/8 {
				t.Errorf("seed %d: one of four processes has %d of %d outboxes", seed, n, outboxes)
			}
		}
		w.processes[0].dead, w.processes[1].dead = true, true
		w.run(8)
		if n := w.held(w.processes[2]) + w.held(w.processes[3]); n != outboxes {
			t.Errorf("seed %d: eight ticks after two deaths, %d of %d outboxes are held", seed, n, outboxes)
		}
		if w.run(20); w.moves != settled {
			t.Errorf("seed %d: %d moves between live processes once they had settled", seed, w.moves-settled)
		}
	}
}

func TestAProcessThatKeepsFailingIsTriedEverMoreSeldom(t *testing.T) {
	w := newWorld(1, 8)
	w.start(w.id())
	w.run(1)
	broken := w.start(w.id())
	broken.broken = true
	w.run(1)
	// It does not take a lease again that it has just given up.
	for range 3600 {
		before := slices.Clone(w.outboxes)
		for i := range before {
			before[i] = new(*before[i])
		}
		w.run(1)
		for i, o := range w.outboxes {
			if before[i].holder == broken.candidates[i].Self {
				*o = outbox{w.processes[0].candidates[i].Self, w.now.Add(5 * time.Second)}
			}
		}
	}
	if w.moves == 0 || w.moves > 2*4*len(w.outboxes) {
		t.Errorf("%d moves of %d outboxes in an hour", w.moves, len(w.outboxes))
	}
}

func TestOnlyAnotherFleetIsHandedALease(t *testing.T) {
	w := newWorld(2, 50)
	id := w.id()
	first := w.start(id)
	w.run(1)
	w.start(id)
	lone := w.start(w.id())
	for _, c := range lone.candidates {
		c.Self = w.id()
	}
	if w.run(30); w.held(first) != 50 {
		t.Errorf("beside its sibling and a lone relay, it kept %d of 50 outboxes", w.held(first))
	}
}

func TestAFaultyStandbyGoesLast(t *testing.T) {
	w := newWorld(3, 0)
	c := spread.Candidate{Self: spread.ID(w.id(), w.id()), Tick: time.Second}
	v := spread.View{Vacant: true, Peers: []uuid.UUID{w.id()}}
	for tick, want := range []bool{false, false, false, true} {
		if got := c.Take(v, false, w.now.Add(time.Duration(tick)*time.Second)); got != want {
			t.Errorf("at tick %d it takes: %t", tick, got)
		}
	}
}

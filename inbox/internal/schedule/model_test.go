package schedule

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"
)

func seeded(t *testing.T) *rand.Rand {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("POSTROOM_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("POSTROOM_SEED=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

const (
	healthyRoute = 1
	size         = 1000
	usual        = 10 * time.Millisecond
)

// The defaults, but for a buffer that a few thousand messages fill.
var defaults = Limits{Workers: 8, MaxBufferedBytes: 2 << 20, BreakerKeys: 50}

var (
	well       = fate{takes: usual}
	hangs      = fate{takes: time.Hour}
	stalls     = fate{takes: usual, stalls: true}
	misbehaves = []fate{
		hangs, {takes: time.Hour, deaf: true}, stalls, {takes: usual, fails: true}, {takes: time.Second, fails: true}, well,
		{takes: 50 * time.Millisecond}, {takes: 190 * time.Millisecond}, {takes: 1900 * time.Millisecond}, {takes: 20 * time.Second},
	}
)

// A culprit is a route that misbehaves.
type culprit struct {
	fate
	route, keys int
	// topics is how many it has to itself. With none it shares the healthy route's partition.
	topics int
	// every says how many of its messages there are to each bad one.
	every int
	logs  []*log
}

func randomCulprit(random *rand.Rand, route int) *culprit {
	c := &culprit{fate: misbehaves[random.IntN(len(misbehaves))], route: route, keys: []int{1, 8, 30, 1 << 20}[random.IntN(4)],
		topics: []int{0, 0, 1, 12}[random.IntN(4)], every: 1}
	if c.takes >= time.Second && random.IntN(3) == 0 {
		c.every = 10
	}
	return c
}

func (c *culprit) String() string {
	return fmt.Sprintf("{%+v in 1 of %d, %d keys, %d topics}", c.fate, c.every, c.keys, c.topics)
}

func (c *culprit) send(m *sim, random *rand.Rand, shared *log) {
	for len(c.logs) < c.topics {
		c.logs = append(c.logs, m.partition(fmt.Sprint("bad", c.route, "-", len(c.logs))))
	}
	to, f := shared, well
	if c.topics > 0 {
		to = c.logs[random.IntN(c.topics)]
	}
	if random.IntN(c.every) == 0 {
		f = c.fate
	}
	m.send(to, c.route, random.IntN(c.keys), size, f, false)
}

// race lets the culprits take the workers and the buffer, and then sends n healthy messages among more of theirs.
// It returns how long those took from the first one's start.
func race(t *testing.T, random *rand.Rand, n, keys int, culprits ...*culprit) time.Duration {
	m := newSim(t, defaults)
	shared := m.partition("shared")
	for _, c := range culprits {
		for range 3000 {
			c.send(m, random, shared)
		}
		m.run(time.Duration(random.Int64N(int64(40*time.Second)))>>random.IntN(8), nil)
	}
	for i := range n {
		m.send(shared, healthyRoute, i%keys, size, well, true)
		for _, c := range culprits {
			c.send(m, random, shared)
		}
	}
	// A flood in its own partition is the log's order. Any other backlog moves aside within seconds.
	if waited := m.run(time.Minute, func() bool { return m.started }); !m.started || m.firstWait > 5*time.Second || waited > 10*time.Second {
		t.Fatalf("NoStall: beside %v a healthy key waited %v, of which %v once it was fetched", culprits, waited, m.firstWait)
	}
	return m.run(10*time.Minute, func() bool { return m.applied == n })
}

func TestModel_NoStall_BesideOneRouteThatMisbehaves(t *testing.T) {
	random := seeded(t)
	for range 50 {
		c, keys := randomCulprit(random, 2), []int{1, 4, 500}[random.IntN(3)]
		n := 1000 * min(keys, 8)
		alone := time.Duration(n/min(keys, 8)) * usual
		// An equal flood gets an equal share, which is half to within a turn or two.
		if took := race(t, random, n, keys, c); took > 2*alone+2*alone/50 {
			t.Errorf("NoStall: beside %v, %d healthy keys took %v in place of %v", c, keys, took, alone)
		}
	}
}

func TestModel_NoStall_BesideAnyMix(t *testing.T) {
	random := seeded(t)
	for range 20 {
		var culprits []*culprit
		for i := range 2 + random.IntN(6) {
			culprits = append(culprits, randomCulprit(random, 2+i))
		}
		if took := race(t, random, 200, 50, culprits...); took > 10*time.Second {
			t.Errorf("NoStall: beside %v, 200 healthy messages took %v", culprits, took)
		}
	}
}

func TestModel_NoStall_KeysOfTheSameRoute(t *testing.T) {
	for name, c := range map[string]struct {
		fate
		keys, messages int
	}{
		"as many hang as there are workers":  {hangs, 8, 8},
		"a thousand hang":                    {hangs, 1000, 1000},
		"one hangs, and fills the buffer":    {hangs, 1, 20_000},
		"one is hot":                         {fate{takes: 20 * time.Millisecond}, 1, 20_000},
		"hot ones keep all the workers busy": {fate{takes: 100 * time.Millisecond}, 12, 1500},
		"eight look like a broken deploy":    {stalls, 8, 20_000},
		"a thousand do":                      {stalls, 1000, 1000},
		"a thousand fail":                    {fate{takes: usual, fails: true}, 1000, 1000},
	} {
		m := newSim(t, defaults)
		l := m.partition("t")
		for i := range c.messages {
			m.send(l, healthyRoute, i%c.keys, size, c.fate, false)
		}
		for i := range 20 {
			m.send(l, healthyRoute, 5000+i%10, size, well, true)
		}
		if m.run(6*time.Second, func() bool { return m.applied == 20 }); m.applied < 20 {
			t.Errorf("%s: %d of 20 healthy messages were applied", name, m.applied)
		}
	}
}

func TestModel_NothingIsCopiedThatIsInNobodysWay(t *testing.T) {
	for name, c := range map[string]struct {
		fate
		routes, keys, most int
	}{
		"an ordinary backlog":         {fate{takes: 30 * time.Millisecond}, 2, 1000, 0},
		"a backlog of a single key":   {fate{takes: 30 * time.Millisecond}, 1, 1, 0},
		"a broken deployment":         {stalls, 2, 1 << 20, 2 * (MaxStalled + 50)},
		"the same with a dozen keys":  {stalls, 1, 12, MaxStalled + 50},
		"a handler that always fails": {fate{takes: usual, fails: true}, 1, 1 << 20, 200},
	} {
		m := newSim(t, defaults)
		l := m.partition("t")
		for i := range 20_000 {
			m.send(l, 1+i%c.routes, i%c.keys, size, c.fate, false)
		}
		if m.run(2*time.Minute, nil); m.copied > c.most {
			t.Errorf("%s: %d messages were parked, want at most %d", name, m.copied, c.most)
		}
	}
}

// The simulation checks the bytes after every event.
func TestModel_MemoryAtAnyNumberOfPartitions(t *testing.T) {
	for _, c := range []struct{ topics, partitions int }{{1, 200}, {1, 2000}, {500, 2000}} {
		m := newSim(t, Limits{Workers: 8, MaxBufferedBytes: 32 << 20})
		for i := range c.partitions {
			l := m.partition(strconv.Itoa(i % c.topics))
			for key := range 2 {
				m.send(l, healthyRoute, key, 900_000, well, true)
			}
		}
		if m.run(time.Minute, func() bool { return m.applied == 2*c.partitions }); m.applied < 2*c.partitions || m.copied > 0 {
			t.Errorf("%+v: %d were applied and %d parked", c, m.applied, m.copied)
		}
		for _, l := range m.logs {
			m.Close(l.Partition)
		}
		if m.Scheduler.bytes != 0 || !m.Idle() {
			t.Errorf("%+v: %d bytes are left", c, m.Scheduler.bytes)
		}
	}
}

// Healthy messages come now and then, for a handler of their own or for the first of those that hang.
func TestModel_NoStall_HoweverManyHang(t *testing.T) {
	for _, connections := range []int{0, 4, 10, 20} {
		for _, c := range []struct{ routes, keys, healthy int }{{1, 300, 2}, {1, 20, 2}, {1, 300, 1}, {3, 100, 1}, {10, 30, 1}, {40, 3, 1}} {
			m := newSim(t, defaults)
			m.SetConnections(connections)
			l := m.partition("t")
			for i := range c.routes * c.keys {
				m.send(l, 2+i/c.keys, i%c.keys, size, hangs, false)
			}
			if c.routes > m.most {
				m.run(time.Minute, nil) // it takes a turn of each to tell them from the healthy one
			}
			for round := 1; round <= 20; round++ {
				m.run(time.Duration(round)*300*time.Millisecond, nil)
				for i := range 10 {
					m.send(l, c.healthy, 5000+i, size, well, true)
				}
				if m.run(5*time.Second, func() bool { return m.applied == 10*round }); m.applied < 10*round {
					t.Errorf("NoStall: with %d connections and %+v, round %d took over 5 s", connections, c, round)
					break
				}
			}
		}
	}
}

func TestModel_SlowHandlerFinishesBesideAQuickOne(t *testing.T) {
	for _, connections := range []int{0, 1, 2, 4} {
		m := newSim(t, defaults)
		m.SetConnections(connections)
		l := m.partition("t")
		for i := range 30 {
			m.send(l, 2, i, size, fate{takes: 10 * time.Second}, true)
		}
		for i := 0; m.applied < 30; i++ {
			m.send(l, healthyRoute, i, size, well, false)
			if m.run(time.Second, nil); i > 500 {
				t.Fatalf("with %d connections, %d of 30 slow messages were applied", connections, m.applied)
			}
		}
	}
}

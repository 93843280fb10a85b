package schedule

import (
	"container/list"
	"slices"
	"time"
)

// Limits are the consumer's settings of the same names.
type Limits struct{ Workers, MaxBufferedBytes, BreakerKeys int }

// Work is what a worker does with the messages that it is given.
type Work int

const (
	// Run is for new messages whose keys nothing is known to hold.
	Run Work = iota
	// Resume is for a parked message that has never run.
	Resume
	// Retry is for a parked message that has a backoff of its own.
	Retry
	// Park is for new messages that cannot run now.
	Park
	works
)

// A Scheduler shares a consumer's workers and memory among its partitions, retries and replays.
//
// Invariant KeyOrder: one worker at a time has a partition's key, and it gets that key's oldest messages.
type Scheduler[M Message] struct {
	limits Limits
	held   func(KeyID) bool

	topics map[string]*topic[M]
	routes map[int]*route
	// backlogged are the flows with keys that wait for a worker, and tripped those whose breakers are open.
	backlogged, tripped []*flow[M]
	turns               []*Turn[M]
	load                load
	// most is how many turns may call handlers at once, and missed whether one was preempted since none was slow.
	most   int
	missed bool
	// lastWork is that of the last turn that called a handler.
	lastWork Work
	// sequence orders turns and requests.
	sequence int64

	partitions []*Partition[M]
	// fetchedTopics counts the topics that have partitions.
	fetchedTopics int
	// These are the sums of the topics'.
	bytes, blockedBytes int
	// wanting are the partitions that wait for room, the first to ask first.
	wanting  []*Partition[M]
	fetching int
}

// New returns an empty scheduler. It asks held whether a parked message holds a key, each time that the key begins to wait.
func New[M Message](limits Limits, held func(KeyID) bool) *Scheduler[M] {
	return &Scheduler[M]{limits: limits, held: held, most: MaxRunning(limits.Workers), topics: map[string]*topic[M]{}, routes: map[int]*route{}}
}

type topic[M Message] struct {
	name       string
	routes     int
	flows      map[int]*flow[M] // by route
	partitions []*Partition[M]
	// requests has the messages that come from no partition.
	requests *Partition[M]
	// bytes is what its partitions hold, but for blockedBytes in keys that wait for something outside.
	bytes, blockedBytes int
	// outages counts those that its messages wait for.
	outages int
}

// A Flow is the messages of one topic that go to one handler.
type Flow struct {
	Topic string
	Route int
}

type flow[M Message] struct {
	Flow
	route *route
	// queues has a *queue for each partition in which keys wait, the next to be served first.
	queues [works]list.List
	// running counts its turns that call the handler, and slow those of them that are slow.
	running, slow int
	// streak counts the turns that it has finished since it was last slow or idle.
	streak int
	// perTurn and perMessage are how long its handler usually takes, up to SlowAfter.
	perTurn, perMessage time.Duration
	// served is the sequence number of its last turn.
	served int64
	// resumedLast is whether its last parked message had never run.
	resumedLast bool
	breaker     breaker
}

func (s *Scheduler[M]) topic(name string) *topic[M] {
	t := s.topics[name]
	if t == nil {
		t = &topic[M]{name: name, flows: map[int]*flow[M]{}}
		t.requests = newPartition(t)
		s.topics[name] = t
	}
	return t
}

func (s *Scheduler[M]) route(id int) *route {
	if s.routes[id] == nil {
		s.routes[id] = new(route)
	}
	return s.routes[id]
}

func (s *Scheduler[M]) flow(t *topic[M], route int) *flow[M] {
	f := t.flows[route]
	if f == nil {
		f = &flow[M]{Flow: Flow{t.name, route}, route: s.route(route)}
		t.flows[route] = f
	}
	return f
}

func (f *flow[M]) backlogged() bool {
	for w := range works {
		if f.queues[w].Len() > 0 {
			return true
		}
	}
	return false
}

// Request asks for one turn for a message that comes from no partition. The caller keeps its key in order.
// For a new message w is Run, and the turn's may be Park. withdraw reports false if the turn has been given out.
func (s *Scheduler[M]) Request(topic string, w Work, m M) (withdraw func() bool) {
	s.sequence++
	k := &key[M]{id: m.Entry().Key, partition: s.topic(topic).requests, msgs: []M{m}, requested: s.sequence}
	if w == Run {
		s.wait(k, time.Time{})
	} else {
		s.enqueue(k, m.Entry().Route, w, time.Time{})
	}
	return func() bool {
		waiting := k.queue != nil
		if waiting {
			s.dequeue(k)
		}
		return waiting
	}
}

// Idle reports whether there is no need to call [Scheduler.Tick].
func (s *Scheduler[M]) Idle() bool { return len(s.turns)+len(s.backlogged)+len(s.tripped) == 0 }

// Tick notes what time alone changes. Call it several times a second.
// It returns the turns whose handlers are to be cancelled, so that their keys can move aside or others can run.
func (s *Scheduler[M]) Tick(now time.Time) (interrupt []*Turn[M]) {
	for _, t := range s.turns {
		if t.Work != Park && !t.slow && now.Sub(t.started) >= SlowAfter {
			s.count(t, -1)
			t.slow, t.flow.streak, t.flow.route.streak = true, 0, 0
			s.count(t, +1)
		}
	}
	s.preempt(now)
	for _, t := range s.turns {
		if t.slow && t.inTheWay || t.preempted {
			interrupt = append(interrupt, t)
		}
	}
	s.closeQuietBreakers(now)
	return interrupt
}

func without[T comparable](all []T, one T) []T {
	if i := slices.Index(all, one); i >= 0 {
		return slices.Delete(all, i, i+1)
	}
	return all
}

// A key is hot once its fetched messages have looked like hotBacklog of work for hotAfter.
const hotBacklog, hotAfter = 30 * time.Second, 10 * time.Second

// Hot returns a running message of a hot key, while no other key waits for its handler. Call it at each tick.
func (s *Scheduler[M]) Hot(now time.Time) (m M, found bool) {
	for _, t := range s.turns {
		switch h := t.heads[0]; {
		case t.Work != Run || t.flow.perMessage*time.Duration(len(h.msgs)-h.n) < hotBacklog:
			h.hotSince = time.Time{}
		case h.hotSince.IsZero():
			h.hotSince = now
		case now.Sub(h.hotSince) >= hotAfter && t.flow.queues[Run].Len() == 0:
			m, found = t.Messages[0], true
		}
	}
	return m, found
}

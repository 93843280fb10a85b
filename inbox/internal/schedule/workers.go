package schedule

import "time"

const (
	// SlowAfter is when a turn stops counting against Workers, so that it keeps no other message waiting.
	SlowAfter = 2 * time.Second
	// Turns that usually take lengthy have Workers of their own. Otherwise a quick handler that paused
	// for a moment would find all its workers taken.
	lengthy = 200 * time.Millisecond
	// MaxLeftBehind is how many calls of a handler may ignore their cancellation before no more are started.
	MaxLeftBehind = 100
	// spareConnections of a pool are left to the inbox's own statements and to the application.
	spareConnections = 4
)

// MaxRunning is the most turns that call handlers at once.
func MaxRunning(workers int) int { return 3 * workers }

// MaxParking is the most turns that park at once.
func MaxParking(workers int) int { return max(workers/2, 2) }

// New and parked messages each have Workers, so that keys that keep failing take none from the healthy ones.
func (w Work) pool() int {
	if w == Run {
		return 0
	}
	return 1
}

// A load counts the consumer's turns.
type load struct {
	running, slow, parking int
	// quick and lengthy count, by pool, the running ones that are not slow.
	quick, lengthy [2]int
}

// A route is one handler, over all its topics.
type route struct {
	// These are as in a flow.
	running, slow, streak int
	// prompt counts, by pool, the running turns that are not slow.
	prompt     [2]int
	leftBehind int
	served     int64
	// onTrial is set while it has a trial turn, and finishesSlowly if its last slow turn succeeded.
	onTrial, finishesSlowly bool
}

// count adds a turn to the loads, or with -1 takes it off.
func (s *Scheduler[M]) count(t *Turn[M], n int) {
	f, pool := t.flow, t.Work.pool()
	if t.Work == Park {
		s.load.parking += n
		t.partition.parking = n > 0 && !t.requested()
		return
	}
	s.load.running += n
	f.route.running += n
	f.running += n
	if t.slow {
		s.load.slow += n
		f.route.slow += n
		f.slow += n
		return
	}
	f.route.prompt[pool] += n
	if t.lengthy {
		s.load.lengthy[pool] += n
	} else {
		s.load.quick[pool] += n
	}
}

// LeftBehind notes that a call of a route's handler ignores its cancellation, or with -1 that it has returned.
func (s *Scheduler[M]) LeftBehind(route, n int) { s.route(route).leftBehind += n }

// SetConnections tells the scheduler the size of the pool. Zero means no limit.
func (s *Scheduler[M]) SetConnections(n int) {
	if s.most = MaxRunning(s.limits.Workers); n > 0 {
		s.most = max(min(s.most, max(n-spareConnections, min(s.limits.Workers, n-1))), 1)
	}
}

// shared is how many turns any flow may bring the total to. With few connections, workers are kept back only once they were missed.
func (s *Scheduler[M]) shared() int {
	shared := max(s.most-max(s.most/3, 1), 1)
	if s.missed {
		return shared
	}
	return max(shared, min(s.limits.Workers, s.most))
}

// isSlow reports whether f's next turn is likely to be slow.
func (f *flow[M]) isSlow() bool { return f.slow > 0 || f.perTurn > SlowAfter*3/4 }

// hasWorker reports whether f may start a turn.
//
// Slow turns can bring the total to twice Workers. A third Workers is kept for flows that have none: each gets one turn,
// and more as it finishes them. So a handler that hangs cannot take it, even if it began to hang only just now.
func (s *Scheduler[M]) hasWorker(f *flow[M], w Work) bool {
	workers, pool, total, shared := s.limits.Workers, w.pool(), s.load.running, s.shared()
	peers := s.load.quick[pool]
	if f.perTurn >= lengthy {
		peers = s.load.lengthy[pool]
	}
	switch few := shared + max(workers/4, 1); {
	case w == Park:
		return s.load.parking < MaxParking(workers)
	case peers >= workers, f.route.prompt[pool] >= workers, f.route.leftBehind >= MaxLeftBehind, total >= s.most:
		return false
	case total < shared, !f.route.onTrial && f.route.running < max(shared, 2) && f.nextQueue(w).needsTrial():
		return true
	case f.slow == 0 && f.isSlow():
		return f.running == 0 && total < min(few, s.most-1)
	case f.route.running == 0, f.running == 0 && total < few:
		return true
	case total >= s.most-s.most/24:
		return false
	case f.slow > 0:
		return s.load.slow+f.running < min(workers, shared)
	case f.route.slow > 0: // a handler that hangs on some topics gets little for its others, which may be next
		return total < few && f.running <= f.streak
	case f.running == 0:
		return f.route.running <= f.route.streak
	}
	return f.running <= f.streak
}

// before reports whether f has a better right to a worker than g. Handlers get equal numbers of workers, but one
// that takes twice as long as another gets a third as many. A handler's topics share its workers equally.
func (s *Scheduler[M]) before(f, g *flow[M], w Work) bool {
	if w != Park && f.isSlow() != g.isSlow() && s.load.running >= s.shared() {
		return g.isSlow()
	}
	mine, theirs := f.route.prompt[w.pool()], g.route.prompt[w.pool()]
	mySince, theirSince := f.route.served, g.route.served
	if f.route == g.route {
		mine, theirs, mySince, theirSince = f.running, g.running, f.served, g.served
	}
	if f.perMessage > 2*g.perMessage {
		mine *= 3
	} else if g.perMessage > 2*f.perMessage {
		theirs *= 3
	}
	if mine != theirs && w != Park {
		return mine < theirs
	}
	return mySince < theirSince
}

// Next returns a turn for a worker, or nil if none may start. Call it until then after each change.
func (s *Scheduler[M]) Next(now time.Time) *Turn[M] {
	if q := s.nextToStart(now); q != nil {
		return s.start(q, now)
	}
	return nil
}

// nextToStart returns the queue that has the best right to a worker, or nil.
func (s *Scheduler[M]) nextToStart(now time.Time) (best *queue[M]) {
	order := [...]Work{Run, Resume, Retry, Park}
	// With too few connections for both pools, a flood of new messages must not keep the parked ones waiting.
	if s.most < 2*s.limits.Workers && !s.missed && s.lastWork == Run && s.load.quick[1]+s.load.lengthy[1] == 0 {
		order = [...]Work{Resume, Retry, Run, Park}
	}
	for _, w := range order {
		for _, f := range s.backlogged {
			if f.queues[w].Len() == 0 || !s.hasWorker(f, w) || !f.breaker.admits(w, now) {
				continue
			}
			q := f.nextQueue(w)
			if q != nil && (best == nil || f == best.flow && w == f.parkedTurn() || f != best.flow && s.before(f, best.flow, w)) {
				best = q
			}
		}
		if best != nil && w != Resume { // Resume and Retry compete for one pool
			return best
		}
	}
	return nil
}

// parkedTurn says which kind of parked message goes next when both wait.
func (f *flow[M]) parkedTurn() Work {
	if f.resumedLast {
		return Retry
	}
	return Resume
}

// nextQueue returns the queue of the partition whose turn it is, or nil.
func (f *flow[M]) nextQueue(w Work) *queue[M] {
	for place := f.queues[w].Front(); place != nil; place = place.Next() {
		if q := place.Value.(*queue[M]); q.partition.suspended == 0 && (w != Park || !q.partition.parking) {
			return q
		}
	}
	return nil
}

// Leases returns how many more parked messages a flow may lease, given how many it has and how many all flows have.
// The last Workers of them are for flows that have none.
func Leases(workers, own, all int) int {
	if own == 0 && all >= MaxRunning(workers) && all < MaxRunning(workers)+workers {
		return 1
	}
	return max(min(workers-own, MaxRunning(workers)-all), 0)
}

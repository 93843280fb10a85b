package schedule

import "time"

// Each turn holds a connection, so their number has a bound that enough hanging messages reach. A slow turn is then
// cancelled, at no cost to its messages, for a message that may be healthy. The youngest is taken, so older ones finish.
//
// Within one handler nothing tells a healthy key from one that hangs. So while it has slow turns, of which none has
// succeeded, one turn at a time is a trial: it takes the newest key, and gives way to the next if it is slow too.

// needsTrial reports whether q, which may be nil, has a key for a trial.
func (q *queue[M]) needsTrial() bool {
	return q != nil && q.work == Run && q.flow.slow > 0 && !q.flow.route.finishesSlowly && !q.newest().first().preempted
}

// pickForTrial gives the key that began to wait last. A busy key always is that one, so it soon gives way.
func (q *queue[M]) pickForTrial(now time.Time) *key[M] {
	k := q.newest()
	if before := k.place.Prev(); k == q.tried && before != nil && now.Sub(q.triedSince) >= overtakeAfter {
		if other := before.Value.(*key[M]); !other.first().preempted {
			k = other
		}
	}
	if k != q.tried {
		q.tried, q.triedSince = k, now
	}
	return k
}

// preempt picks a slow turn to cancel for each flow that such turns keep from running at all.
func (s *Scheduler[M]) preempt(now time.Time) {
	if s.load.slow == 0 {
		s.missed = false
		return
	}
	ending := 0
	for _, t := range s.turns {
		if t.preempted {
			ending++
		}
	}
	for _, f := range s.backlogged {
		switch w, starved := s.starved(f, now); {
		case !starved:
		case f.isSlow():
			if f.nextQueue(w).needsTrial() {
				s.cancel(s.victimAmong(f.route))
			}
		case ending > 0:
			ending--
		default:
			s.cancel(s.victimAmong(nil))
		}
	}
}

// starved reports whether f has a message that lacks only a worker, and no turn that is likely to free one soon.
func (s *Scheduler[M]) starved(f *flow[M], now time.Time) (Work, bool) {
	if !f.isSlow() && f.route.running > f.route.slow || f.route.leftBehind >= MaxLeftBehind || s.load.running < s.shared() {
		return 0, false
	}
	for _, w := range [...]Work{Run, Resume, Retry} {
		if f.nextQueue(w) != nil && f.breaker.admits(w, now) {
			return w, !s.hasWorker(f, w)
		}
	}
	return 0, false
}

// victimAmong returns the slow turn to cancel, or nil. With a nil route it takes one of the handler that has most.
func (s *Scheduler[M]) victimAmong(r *route) (victim *Turn[M]) {
	for i, t := range s.turns { // the oldest first
		own := t.flow.route
		switch {
		case r != nil && own != r:
		case r != nil && (t.preempted || t.trial && !t.slow):
			return nil
		case !t.slow, t.preempted, t.Work == Run && t.requested():
		case r != nil && own.running == 1:
		case i == 0 && (t.Work != Run || t.Messages[0].Entry().preempted): // or none might ever finish
		case r != nil && t.trial:
			return t
		case victim == nil || own.running >= victim.flow.route.running:
			victim = t
		}
	}
	return victim
}

func (s *Scheduler[M]) cancel(t *Turn[M]) {
	if t != nil {
		t.preempted, s.missed = true, true
	}
}

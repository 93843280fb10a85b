package schedule

import (
	"slices"
	"time"
)

// Follow is for a turn that has only its commit left. It returns the turn that [Scheduler.Next] would give once t
// had finished, if that is an ordinary one for a partition's new messages, or else nil. The follower takes over t's worker,
// while t keeps its keys. [Scheduler.Unfollow] must then come before either is finished.
func (s *Scheduler[M]) Follow(t *Turn[M], now time.Time) *Turn[M] {
	if t.slow || t.trial {
		return nil
	}
	s.count(t, -1)
	q := s.nextToStart(now)
	if q == nil || q.work != Run || q.partition == q.partition.topic.requests || q.flow.breaker.open || q.flow.slow > 0 {
		s.count(t, +1)
		return nil
	}
	s.turns = without(s.turns, t)
	return s.start(q, now)
}

// Unfollow counts t again. Finish it or its follower at once, as they have one worker between them.
func (s *Scheduler[M]) Unfollow(t *Turn[M]) {
	s.count(t, +1)
	i := len(s.turns)
	for i > 0 && s.turns[i-1].started.After(t.started) {
		i--
	}
	s.turns = slices.Insert(s.turns, i, t)
}

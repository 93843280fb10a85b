package schedule

import (
	"slices"
	"time"
)

// A breaker keeps a handler on which nearly everything fails from copying its topic into the database.
// It counts keys, not messages, so that one busy key that fails does not slow the others.
type breaker struct {
	// score gains 1 for each key that fails, and loses successWeight for each success.
	score   int
	failing map[KeyID]struct{}
	open    bool
	// stalled counts the messages that were parked since a fault of the deployment, with no success after it.
	stalled int
	// gap is the time between two probes, and next that of the next one.
	gap  time.Duration
	next [works]time.Time
	// neededAt is when a key last failed, or was held back.
	neededAt time.Time
}

const (
	successWeight = 9
	// At maxFailingKeys the breaker forgets which keys it has counted.
	maxFailingKeys = 50_000
	// MaxStalled is how many messages a fault of the deployment parks before only probes follow.
	MaxStalled = 200

	minProbeGap     = 10 * time.Millisecond
	maxProbeGap     = time.Second
	stalledProbeGap = 4 * time.Second
	// quietTime closes a breaker that has had nothing to do.
	quietTime = 3 * time.Second
)

// holdsBack reports whether only probes get w.
func (b *breaker) holdsBack(w Work) bool {
	if w == Park {
		return b.stalled >= MaxStalled
	}
	return b.open && w != Retry
}

func (b *breaker) admits(w Work, now time.Time) bool {
	return !b.holdsBack(w) || !now.Before(b.next[w])
}

// parkable returns how many messages may be parked behind their keys in one turn.
func (b *breaker) parkable() int { return max(min(ParkBatch, MaxStalled-b.stalled), 1) }

func (b *breaker) started(w Work, messages int, now time.Time) {
	if w == Park && b.stalled > 0 {
		b.stalled += messages
	}
	if !b.holdsBack(w) {
		return
	}
	if b.gap = min(max(2*b.gap, minProbeGap), maxProbeGap); b.stalled >= MaxStalled {
		b.gap = stalledProbeGap
	}
	b.next[w] = now.Add(b.gap)
}

// Failed counts a key whose message failed on its first run, by a fault of the deployment if stalled.
func (s *Scheduler[M]) Failed(of Flow, key KeyID, stalled bool, now time.Time) {
	threshold := s.limits.BreakerKeys
	if threshold < 0 {
		return
	}
	f := s.flow(s.topic(of.Topic), of.Route)
	b := &f.breaker
	if b.neededAt = now; stalled {
		b.stalled++
	}
	if _, known := b.failing[key]; !known {
		if b.failing == nil || len(b.failing) >= maxFailingKeys {
			b.failing = map[KeyID]struct{}{}
		}
		b.failing[key] = struct{}{}
		b.score = min(b.score+1, 2*threshold)
	}
	if !b.open && b.score >= threshold {
		b.open, s.tripped = true, append(s.tripped, f)
	}
}

// StillStalled notes that a parked message has met a fault of the deployment again.
func (s *Scheduler[M]) StillStalled(of Flow) {
	if b := &s.flow(s.topic(of.Topic), of.Route).breaker; s.limits.BreakerKeys >= 0 {
		b.stalled = max(b.stalled, 1)
	}
}

// succeeded counts an applied message. The next probe may go at once.
func (s *Scheduler[M]) succeeded(f *flow[M]) {
	b := &f.breaker
	b.stalled, b.gap, b.next = 0, 0, [works]time.Time{}
	if b.score = max(b.score-successWeight, 0); b.score == 0 {
		b.failing = nil
	}
	if b.open && b.score < s.limits.BreakerKeys {
		b.open, s.tripped = false, without(s.tripped, f)
	}
}

func (s *Scheduler[M]) closeQuietBreakers(now time.Time) {
	s.tripped = slices.DeleteFunc(s.tripped, func(f *flow[M]) bool {
		b := &f.breaker
		if f.queues[Run].Len()+f.queues[Resume].Len() > 0 {
			b.neededAt = now
		} else if now.Sub(b.neededAt) >= quietTime {
			*b = breaker{stalled: b.stalled}
		}
		return !b.open
	})
}

// CloseBreakers gives every handler a fresh start.
func (s *Scheduler[M]) CloseBreakers() {
	for _, f := range s.tripped {
		f.breaker = breaker{}
	}
	s.tripped = nil
}

// Tripped returns the flows whose breakers are open.
func (s *Scheduler[M]) Tripped() (flows []Flow) {
	for _, f := range s.tripped {
		flows = append(flows, f.Flow)
	}
	return flows
}

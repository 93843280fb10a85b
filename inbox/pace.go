package inbox

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
)

// A gate bounds the transactions that run handlers. Retries have places of their own, so that
// keys that fail slowly take none from the healthy ones.
type gate struct {
	fresh, retries chan struct{}
	solo           chan struct{}
	// Every partition's workers park and make brief steps, which would otherwise take a connection each.
	parks, brief chan struct{}
}

func newGate(workers int) *gate {
	places := func() chan struct{} { return make(chan struct{}, workers) }
	return &gate{fresh: places(), retries: places(), solo: make(chan struct{}, 1), parks: places(), brief: places()}
}

// askAt is ask, once there is a place.
func askAt[T any](ctx context.Context, in *Inbox, places chan struct{}, step func(context.Context, *sqlx.Tx) (T, error)) (v T, err error) {
	if !take(ctx, places) {
		return v, ctx.Err()
	}
	defer func() { <-places }()
	return ask(ctx, in, step)
}

func take(ctx context.Context, places chan struct{}) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case places <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// enterAlone waits until no handler is running, and keeps it so until leave is called.
func (g *gate) enterAlone(ctx context.Context) (leave func(), ok bool) {
	var taken []chan struct{}
	leave = func() {
		for _, places := range taken {
			<-places
		}
	}
	for _, places := range []chan struct{}{g.solo, g.retries, g.fresh} {
		for range cap(places) {
			if !take(ctx, places) {
				leave()
				return nil, false
			}
			taken = append(taken, places)
		}
	}
	return leave, true
}

// A laneSet is the keys that were held when this process last looked. It only saves a claim that
// would be rolled back: the database decides. When it is full it forgets them all.
type laneSet struct {
	mu    sync.RWMutex
	lanes map[uuid.UUID]struct{}
}

const maxHeldLanes = 50_000

func (s *laneSet) has(lane uuid.UUID) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, ok := s.lanes[lane]
	return ok
}

func (s *laneSet) set(lane uuid.UUID, held bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !held {
		delete(s.lanes, lane)
		return
	}
	if s.lanes == nil || len(s.lanes) >= maxHeldLanes {
		s.lanes = map[uuid.UUID]struct{}{}
	}
	s.lanes[lane] = struct{}{}
}

// A breaker slows a topic on which nearly everything is being parked. It counts keys, not messages,
// so that one busy key that fails does not slow the others.
type breaker struct {
	threshold int
	// opened is called when it opens, and what that returns when it closes.
	opened func() (closed func())

	mu sync.Mutex
	// score gains 1 for each key that fails and loses successWeight for each success.
	score   int
	failing map[uuid.UUID]struct{}
	streak  int // messages parked since the last success
	closed  func()
	gap     time.Duration
	next    time.Time
	mended  chan struct{} // closed by a success, if anyone waits
}

const (
	successWeight = 9
	// maxStreak opens the breaker of a topic that has too few keys to reach the threshold.
	maxStreak   = 10_000
	minProbeGap = 10 * time.Millisecond
	maxProbeGap = time.Second
)

func (in *Inbox) breaker(topic string) *breaker {
	b, ok := in.breakers.Load(topic)
	if !ok {
		b, _ = in.breakers.LoadOrStore(topic, &breaker{threshold: in.cfg.BreakerKeys, opened: func() func() {
			return in.holdFault("failures on "+topic, "nearly every message of topic "+topic+
				" is failing, so only probes are let through; mend the cause, and redrive or discard the dead letters")
		}})
	}
	return b.(*breaker)
}

func (b *breaker) failed(lane uuid.UUID) {
	if b.threshold < 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.streak++
	if _, known := b.failing[lane]; !known {
		if b.failing == nil || len(b.failing) >= maxHeldLanes {
			b.failing = map[uuid.UUID]struct{}{}
		}
		b.failing[lane] = struct{}{}
		b.score = min(b.score+1, 2*b.threshold)
	}
	if b.closed == nil && (b.score >= b.threshold || b.streak >= maxStreak) {
		b.closed = b.opened()
	}
}

func (b *breaker) succeeded(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.streak, b.gap, b.next = 0, 0, time.Time{}
	if b.score = max(b.score-n*successWeight, 0); b.score == 0 {
		b.failing = nil
	}
	if b.closed != nil && b.score < b.threshold {
		b.closed()
		b.closed = nil
	}
	if b.mended != nil {
		close(b.mended)
		b.mended = nil
	}
}

// admit reports whether a message may go now. If not, it says how long to wait, and what ends the wait early.
func (b *breaker) admit(now time.Time) (ok bool, wait time.Duration, mended <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed == nil {
		return true, 0, nil
	}
	if !now.Before(b.next) {
		b.gap = min(max(2*b.gap, minProbeGap), maxProbeGap)
		b.next = now.Add(b.gap)
		return true, 0, nil
	}
	if b.mended == nil {
		b.mended = make(chan struct{})
	}
	return false, b.next.Sub(now), b.mended
}

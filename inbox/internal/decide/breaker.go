package decide

import "time"

// A Breaker slows a topic on which nearly everything is being parked. It counts keys, not messages,
// so that one busy key that fails does not slow the others.
type Breaker struct {
	// Threshold is the score at which it opens. With a negative one it never does.
	Threshold int

	// score gains 1 for each key that fails, and loses successWeight for each success.
	score   int
	failing map[[16]byte]struct{}
	streak  int // messages parked since the last success
	open    bool
	gap     time.Duration // between two probes
	next    time.Time     // of the next probe
}

const (
	successWeight = 9
	// maxStreak opens the breaker of a topic that has too few keys to reach the threshold.
	maxStreak = 10_000
	// At maxFailingKeys the breaker forgets which keys it has counted.
	maxFailingKeys = 50_000
	minProbeGap    = 10 * time.Millisecond
	maxProbeGap    = time.Second
)

// Open reports whether only probes are let through.
func (b *Breaker) Open() bool { return b.open }

// Failed counts a parked message of a key.
func (b *Breaker) Failed(key [16]byte) {
	if b.Threshold < 0 {
		return
	}
	b.streak++
	if _, known := b.failing[key]; !known {
		if b.failing == nil || len(b.failing) >= maxFailingKeys {
			b.failing = map[[16]byte]struct{}{}
		}
		b.failing[key] = struct{}{}
		b.score = min(b.score+1, 2*b.Threshold)
	}
	b.open = b.open || b.score >= b.Threshold || b.streak >= maxStreak
}

// Succeeded counts n applied messages. The next probe may go at once.
func (b *Breaker) Succeeded(n int) {
	b.streak, b.gap, b.next = 0, 0, time.Time{}
	if b.score = max(b.score-n*successWeight, 0); b.score == 0 {
		b.failing = nil
	}
	b.open = b.open && b.score >= b.Threshold
}

// Admit returns zero if a transaction may go now, or else how long to wait before asking again.
func (b *Breaker) Admit(now time.Time) time.Duration {
	if !b.open {
		return 0
	}
	if now.Before(b.next) {
		return b.next.Sub(now)
	}
	b.gap = min(max(2*b.gap, minProbeGap), maxProbeGap)
	b.next = now.Add(b.gap)
	return 0
}

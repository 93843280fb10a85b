// Package wait paces Postroom's own loops. Users' work is paced by package retry.
package wait

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep waits for d. It returns false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-t.C:
		return ctx.Err() == nil
	}
}

// A Backoff doubles its wait from Min to Max, with jitter, and never gives up.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Next returns the next wait.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min, time.Millisecond), max(b.Max, time.Millisecond))
	return b.last/2 + rand.N(b.last/2)
}

// Sleep waits for [Backoff.Next]. It returns false if ctx ended first.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset starts again from Min.
func (b *Backoff) Reset() { b.last = 0 }

// Renew calls try until ctx ends, to keep up a lease of three intervals or more that was asked for at since.
// The interval runs from the start of a try, as a late answer has used up part of the lease that it brings.
// A failure is repeated sooner.
//
// So that a silent connection does not use up the lease, a try is cut off after an interval, or a second if that is
// longer. The one after that has only its own timeout, or a slow server could never answer.
func Renew(ctx context.Context, since time.Time, interval time.Duration, try func(context.Context) error) {
	least, cut := interval/10, false
	again := Backoff{Min: least, Max: interval}
	for rest := interval; Sleep(ctx, max(least, rest-time.Since(since))); {
		since = time.Now()
		limited, cancel := ctx, func() {}
		if !cut {
			limited, cancel = context.WithTimeout(ctx, max(interval, time.Second))
		}
		if try(limited) == nil {
			rest, cut = interval, false
			again.Reset()
		} else {
			rest, cut = again.Next(), limited.Err() != nil
		}
		cancel()
	}
}

// Grace returns a context that ends d after ctx does, for work that should finish during a shutdown.
func Grace(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		Sleep(late, d)
		cancel()
	})
	return late, func() {
		stop()
		cancel()
	}
}

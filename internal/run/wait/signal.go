package wait

import (
	"context"
	"time"
)

// A Signal wakes one goroutine, now or when it next waits. Wake-ups that nobody has taken count as one.
// It is a channel so that it fits in a select.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Wake raises the signal. It never blocks.
func (s Signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait waits for the signal, or for timeout unless that is zero. It returns false if ctx has ended.
func (s Signal) Wait(ctx context.Context, timeout time.Duration) bool {
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case <-s:
	case <-expired:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

package wait

import "context"

// Slots bound how many goroutines do something at once.
type Slots chan struct{}

// NewSlots returns n free slots.
func NewSlots(n int) Slots { return make(Slots, n) }

// Take waits for a free slot. It returns false if ctx has ended.
func (s Slots) Take(ctx context.Context) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// Release frees a slot that was taken.
func (s Slots) Release() { <-s }

package relay

import (
	"time"

	"github.com/postroom/postroom/internal/run/guard"
)

// An Observer measures and traces a relay. Its methods may be called concurrently, and must be quick.
// One that panics is logged, and the relay goes on.
type Observer interface {
	// Published is called for each acknowledged batch.
	Published(Published)
	// Held is called once messages have been moved to the table held.
	Held(Held)
	// StatusChanged is called with the relay's new status.
	StatusChanged(Status)
}

// Published is consecutive messages of one partition. Messages is valid only during the call.
type Published struct {
	Topic     string
	Partition int
	// Offset is the first message's, or -1.
	Offset   int64
	Messages []*Message
	// Start and End are when the request was made and answered.
	Start, End time.Time
}

// Held counts messages of one topic that were held for one reason.
type Held struct {
	Topic  string
	Reason Reason
	Count  int
}

// Status is how a relay stands.
type Status struct {
	// Active is true while it holds the lease.
	Active bool
	// Fault is why it cannot work, or nil. A held message is no fault.
	Fault error
}

// A guardedObserver keeps an [Observer]'s failures from the relay.
type guardedObserver struct {
	observer Observer
	guard    *guard.Observer
}

func (g guardedObserver) Published(p Published) { g.guard.Call(func() { g.observer.Published(p) }) }
func (g guardedObserver) Held(h Held)           { g.guard.Call(func() { g.observer.Held(h) }) }
func (g guardedObserver) StatusChanged(s Status) {
	g.guard.Call(func() { g.observer.StatusChanged(s) })
}

package relay

import (
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/relay/observe"
)

type (
	// An Observer measures and traces a relay. Its methods may be called concurrently, and must be quick.
	// One that panics is logged, and the relay goes on.
	Observer = observe.Observer
	// Published is consecutive messages of one partition.
	Published = observe.Published
	// Held counts messages of one topic that were held for one reason.
	Held = observe.Held
	// Status is how a relay stands.
	Status = observe.Status
)

// Observers returns an Observer that calls each of list, even if one before it panics. It passes over nil.
func Observers(list ...Observer) Observer { return observers{guard.NewObservers(list)} }

type observers struct{ guard.Observers[Observer] }

func (os observers) Published(p Published)  { os.Each(func(o Observer) { o.Published(p) }) }
func (os observers) Held(h Held)            { os.Each(func(o Observer) { o.Held(h) }) }
func (os observers) StatusChanged(s Status) { os.Each(func(o Observer) { o.StatusChanged(s) }) }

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

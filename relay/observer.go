package relay

import "github.com/postroom/postroom/internal/run/guard"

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

package inbox

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
)

// A partition's message whose codec or handler returns ErrUnavailable stays in memory, and blocks its key. It has no
// worker and no transaction. Other keys go on, since what they need may be cached or may be something else.
// The waiting messages of one handler take turns to try again, with a backoff. When one gets through, all follow.

// outageIn returns the outage that err reports, or nil.
func outageIn(err error) *fault {
	if f, ok := errors.AsType[*fault](err); ok && f.outage {
		return f
	}
	return nil
}

// waitOut has a partition's message wait for the outage that cause reports. For any other message it returns the fault.
func (a *applier) waitOut(j *job, d *delivery, cause error) error {
	name := a.dispatcher.routes.describe(d.flow())
	f := &fault{outage: true, part: "an outage on " + name,
		text: "messages of " + name + " wait, since their codec or handler has met an outage: " + publicCause("", cause.Error(), d)}
	if d.decoding.forget(); d.partition == nil {
		return f
	}
	if j.turn.waiting == nil {
		j.turn.waiting = map[schedule.KeyID]bool{}
	}
	j.turn.waiting[d.entry.Key] = true
	// Only a key's first message can try again. That may be a copy which d has overtaken.
	first := slices.IndexFunc(j.turn.Messages, func(m *delivery) bool { return !m.entry.Done && m.entry.Key == d.entry.Key })
	d.partition.await(j.turn.Messages[first], f)
	return nil
}

// waitForCodec spares a transaction to the messages whose early decoding has met an outage. It reports whether any
// now waits. One that follows another of its key is left to the handler, so that the other is not held up.
func (a *applier) waitForCodec(j *job, ds []*delivery) (met bool, err error) {
	for i, d := range ds {
		cause := d.decoding.takeOutage()
		if cause != nil && !slices.ContainsFunc(ds[:i], func(earlier *delivery) bool { return earlier.entry.Key == d.entry.Key }) {
			met, err = true, a.waitOut(j, d, cause)
		}
	}
	return met, err
}

// toRun returns those of ds that are not done, and whose keys do not wait for an outage.
func (t *turn) toRun(ds []*delivery) []*delivery {
	if ds = schedule.Unfinished(ds); len(t.waiting) == 0 {
		return ds
	}
	return slices.DeleteFunc(slices.Clone(ds), func(d *delivery) bool { return t.waiting[d.entry.Key] })
}

// A waiter is one wait of one message.
type waiter struct {
	released atomic.Bool
	// tried gets the fault that the message met next, or nil when it is done.
	tried chan error
}

func (w *waiter) waits() bool { return !w.released.Load() }

// endWait reports how d's try after an outage went, if it has met one.
func (d *delivery) endWait(fault error) {
	if d.waiter != nil {
		d.waiter.tried <- fault
		d.waiter = nil
	}
}

// waiters are a partition's waiting messages.
type waiters struct {
	mu sync.Mutex
	// byRoute has an entry for each running call of probe. The longest waiting come first.
	byRoute map[int][]*waiter
}

// await blocks d's key until f has passed. The caller is the worker that has d.
func (p *partition) await(d *delivery, f *fault) {
	w, route, all := &waiter{tried: make(chan error, 1)}, d.entry.Route, &p.waiters
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byRoute == nil {
		all.byRoute = map[int][]*waiter{}
	}
	if _, probing := all.byRoute[route]; !probing {
		p.running.Go(func() { p.probe(route, f) })
	}
	all.byRoute[route] = append(all.byRoute[route], w)
	d.endWait(f)
	d.waiter, d.entry.Waits = w, w.waits
}

// take removes a route's first waiter, or with all every one.
func (ws *waiters) take(route int, all bool) (taken []*waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if taken = ws.byRoute[route]; all {
		delete(ws.byRoute, route)
		return taken
	}
	ws.byRoute[route] = taken[1:]
	return taken[:1]
}

// probe shows an outage, and lets a route's waiters try one at a time until it is over or the partition stops.
func (p *partition) probe(route int, found error) {
	x := p.all.dispatcher
	release := func(ws []*waiter) {
		for _, w := range ws {
			w.released.Store(true)
		}
		x.change(func(s *scheduler) { s.RecheckIn(p.queue, time.Now()) })
	}
	x.change(func(s *scheduler) { s.Outage(p.queue, +1) })
	defer x.change(func(s *scheduler) { s.Outage(p.queue, -1) })
	if p.all.faults.keepTrying(&p.job, func() (err error) {
		if err, found = found, nil; err != nil {
			return err
		}
		first := p.waiters.take(route, false)
		release(first)
		select {
		case err := <-first[0].tried:
			return err
		case <-p.job.stop.Done():
			return p.job.stop.Err()
		}
	}) == nil {
		release(p.waiters.take(route, true))
	}
}

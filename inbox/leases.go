package inbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// leases finds the parked messages that are due, and has a goroutine work each one's key.
// It leases them by flow, so that one handler's backlog hides no other's retries.
type leases struct {
	*retrier
	job        *job
	goroutines sync.WaitGroup

	// scopes is what the last poll found. It began at polledAt, and the last that looked all the way back at sweptAt.
	scopes            []inboxstore.DueScope
	polledAt, sweptAt time.Time

	mu sync.Mutex
	// rows are those that goroutines have, which must not be taken a second time.
	rows   map[int64]struct{}
	byFlow map[schedule.Flow]int
}

// A poll looks back past the one before, for commits that were slow. A sweep finds any that were slower.
const lookBackPolls, sweepPolls = 4, 20

// run works the keys that fall due, until ctx ends.
func (r *retrier) run(ctx context.Context) {
	work, cancel := wait.Grace(ctx, r.cfg.DrainTimeout)
	defer cancel()
	l := &leases{retrier: r, job: &job{stop: ctx, work: work, failFast: true, parksStalls: true},
		rows: map[int64]struct{}{}, byFlow: map[schedule.Flow]int{}}
	defer l.goroutines.Wait()
	// These fail only when ctx ends. A process that starts may be the fix of the deployment.
	_ = r.faults.keepTrying(&job{stop: ctx}, func() error { return r.store.WakeStalled(ctx) })
	for ok := true; ok; ok = r.due.Wait(ctx, r.cfg.PollInterval) {
		_ = r.faults.keepTrying(&job{stop: ctx}, l.poll)
	}
}

func (l *leases) poll() error {
	now := time.Now()
	earlier, back := l.scopes, now.Sub(l.polledAt)
	if now.Sub(l.sweptAt) < sweepPolls*l.cfg.PollInterval {
		back += lookBackPolls * l.cfg.PollInterval
	} else {
		earlier, back = nil, inboxstore.Forever
	}
	scopes, err := l.store.DueScopes(l.job.stop, earlier, back)
	if err != nil {
		return err
	}
	if l.scopes, l.polledAt = scopes, now; back == inboxstore.Forever {
		l.sweptAt = now
	}
	for _, scope := range scopes {
		if err := l.take(scope); err != nil {
			return err
		}
	}
	return nil
}

// take leases as many of a scope's messages as its flow has room for.
func (l *leases) take(scope inboxstore.DueScope) error {
	flow := schedule.Flow{Topic: scope.Topic}
	if route := l.routes.find(routeKey{scope.Topic, scope.Type}); route != nil {
		flow.Route = route.id
	}
	// The lock is held through the commit, so that no goroutine gets a lease of which this has not heard.
	l.mu.Lock()
	defer l.mu.Unlock()
	n := schedule.Leases(l.cfg.Workers, l.byFlow[flow], len(l.rows))
	if n == 0 {
		return nil
	}
	due, err := l.store.LeaseDue(l.job.stop, scope, l.routes.names, slices.Collect(maps.Keys(l.rows)), n)
	for i := range due {
		l.rows[due[i].ID] = struct{}{}
		l.byFlow[flow]++
		l.goroutines.Go(func() { l.workKey(flow, &due[i]) })
	}
	return err
}

// maxChain is how long one key is worked before it lets other due keys go first.
const maxChain = time.Second

// workKey runs a leased message, and those behind it for as long as they succeed.
func (l *leases) workKey(flow schedule.Flow, row *inboxstore.Parked) {
	c := &chain{retrier: l.retrier}
	for j, start := l.job, time.Now(); row != nil; {
		var (
			next *inboxstore.Parked
			err  error
		)
		began := time.Now()
		if began.Sub(start) > maxChain || j.stop.Err() != nil {
			l.store.RollBack(j.stop, c.takeAhead())
			l.release(j, row, 0)
		} else if next, err = l.retryIn(c, j, row); outageIn(err) != nil {
			l.waitOutOutage(j, row, outageIn(err), time.Since(began))
		} else if err != nil {
			l.releaseAfterFault(j, row, err)
		}
		row = l.moveOn(flow, row, next)
	}
	l.store.RollBack(l.job.stop, c.takeAhead())
	l.due.Wake()
}

// moveOn notes that a goroutine has left a row for next. It returns nil if the goroutine is to end.
func (l *leases) moveOn(flow schedule.Flow, left, next *inboxstore.Parked) *inboxstore.Parked {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.rows, left.ID)
	if next != nil {
		if _, taken := l.rows[next.ID]; !taken { // else its lease ran out already, and another goroutine has it
			l.rows[next.ID] = struct{}{}
			return next
		}
	}
	if l.byFlow[flow]--; l.byFlow[flow] == 0 {
		delete(l.byFlow, flow)
	}
	return nil
}

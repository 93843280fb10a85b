package relay

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/postroom/postroom/relay/internal/plan"
)

// A router looks up the topics' partitions and leaders: at once for a new topic, soon after a failure, and at an interval.
type router struct {
	logger     *slog.Logger
	dispatcher *dispatcher
	monitor    *monitor
	// waitingInterval replaces interval while messages wait for a route to change.
	interval, waitingInterval time.Duration
}

func (r *router) run(ctx context.Context) error {
	for ctx.Err() == nil {
		interval, err := r.lookUp(ctx)
		if err != nil {
			return err
		}
		r.waitUntilDue(ctx, interval)
	}
	return nil
}

// lookUp makes one lookup, and returns the longest time until the next. Brokers that are out of reach are no error.
func (r *router) lookUp(ctx context.Context) (interval time.Duration, _ error) {
	d := r.dispatcher
	var names []string
	d.update(func(p *plan.Planner, now time.Time) { names = p.StartLookup(now) })
	asked := time.Now()
	routes, err := d.session.Routes(ctx, names)
	if ctx.Err() != nil {
		return 0, nil //nolint:nilerr // the term has its cause already
	}
	if err == nil && len(routes) != len(names) {
		return 0, fmt.Errorf("the publisher gave %d routes for %d topics", len(routes), len(names))
	}
	r.monitor.set(brokersPart, err)
	interval = r.interval
	var resized []plan.Resize
	d.update(func(p *plan.Planner, now time.Time) {
		if err != nil {
			p.Unreachable()
		} else if resized = p.Routed(names, routes, asked, now); p.AwaitsRoutes() {
			interval = r.waitingInterval
		}
	})
	for _, change := range resized {
		r.logger.Warn("relay: a topic's partition count changed, so its keys move and may be out of order across the change",
			"topic", change.Topic, "from", change.From, "to", change.To)
	}
	return interval, nil
}

func (r *router) waitUntilDue(ctx context.Context, interval time.Duration) {
	start, delay := time.Now(), interval
	for r.dispatcher.wake.lookup.Wait(ctx, max(delay-time.Since(start), time.Millisecond)) {
		r.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) { delay = p.LookupDelay(interval) })
		if time.Since(start) >= delay {
			return
		}
	}
}

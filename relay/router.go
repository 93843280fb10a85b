package relay

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A router looks up the topics' partitions and leaders: at once for a new topic, soon after a failure, and at an interval.
type router struct {
	logger     *slog.Logger
	db         termDatabase
	dispatcher *dispatcher
	monitor    *monitor
	// waitingInterval replaces interval while messages wait for a route to change.
	interval, waitingInterval time.Duration
	// aligned has an interval end at a multiple of its length.
	aligned bool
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
	if err := r.readLayouts(ctx, names); err != nil {
		return 0, err
	}
	asked := time.Now()
	routes, err := d.session.Routes(ctx, names)
	if ctx.Err() != nil {
		return 0, nil //nolint:nilerr // the term has its cause already
	}
	if err == nil && len(routes) != len(names) {
		return 0, fmt.Errorf("the publisher gave %d routes for %d topics", len(routes), len(names))
	}
	r.monitor.set(brokersPart, err)
	var surveys []plan.Survey
	d.update(func(p *plan.Planner, now time.Time) {
		if err != nil {
			p.Unreachable()
		} else {
			surveys = p.Routed(names, routes, asked, now)
		}
	})
	var surveying sync.WaitGroup
	slots := wait.NewSlots(maxSurveys)
	for i := 0; i < len(surveys) && slots.Take(ctx); i++ {
		surveying.Go(func() {
			defer slots.Release()
			r.survey(ctx, surveys[i])
		})
	}
	surveying.Wait()
	interval = r.interval
	d.locked(func(p *plan.Planner, _ *plan.Unread) {
		if err == nil && p.AwaitsRoutes() {
			interval = r.waitingInterval
		}
	})
	return interval, nil
}

// readLayouts reads the stored layouts of the topics that are new to the term.
func (r *router) readLayouts(ctx context.Context, names []string) error {
	r.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) { names = p.MissingLayouts(names) })
	if len(names) == 0 {
		return nil
	}
	stored, err := ask(ctx, r.db.pool(), func(c relaystore.Conn) (map[string]relaydata.Layout, error) {
		return r.db.store.Layouts(ctx, c, names)
	})
	if err == nil {
		r.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) { p.SetLayouts(names, stored) })
	}
	return err
}

// Surveys run side by side, so that a broker that hangs delays the next lookup only once.
const maxSurveys = 16

func (r *router) survey(ctx context.Context, s plan.Survey) {
	extents, err := r.dispatcher.session.Extents(ctx, s.Topic, s.Partitions)
	if err == nil && len(extents) != s.Partitions {
		err = fmt.Errorf("the publisher gave %d extents for %d partitions", len(extents), s.Partitions)
	}
	r.dispatcher.update(func(p *plan.Planner, now time.Time) { p.Surveyed(s, extents, err, now) })
	if err == nil && s.To != s.From {
		r.logger.Warn("relay: a topic's partition count changed, so its keys move; inboxes keep them in order, and other consumers may not",
			"topic", s.Topic, "from", s.From, "to", s.To)
	}
}

func (r *router) waitUntilDue(ctx context.Context, interval time.Duration) {
	start := time.Now()
	if r.aligned {
		interval = start.Truncate(interval).Add(interval).Sub(start)
	}
	delay := interval
	for r.dispatcher.wake.lookup.Wait(ctx, max(delay-time.Since(start), time.Millisecond)) {
		r.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) { delay = p.LookupDelay(interval) })
		if time.Since(start) >= delay {
			return
		}
	}
}

package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A term lasts from taking the lease, or from the end of the last term, until the first error.
// The next term starts from the head of the outbox, with no memory of this one.
type term struct {
	dispatcher *dispatcher
	site       site
	doorbell   doorbell
	reader     *reader
	writer     *writer
	router     *router
	maintainer *maintainer
	fencer     *fencer
}

var errDrained = errors.New("drained")

// runTerm returns why the term ended. When stop ends, the term drains. timeout bounds each call to the database.
func (r *runner) runTerm(stop context.Context, l *lease, g *gate, session transport.Session, timeout time.Duration) error {
	site := r.newSite(timeout)
	defer site.close()

	// Requests to Kafka run under sendCtx, so that they can outlast the first error, which ends ctx.
	sendCtx, abort := context.WithCancel(transport.WithLease(l.ctx, l.valid))
	defer abort()
	drainLimit, cancelDrainLimit := wait.Grace(stop, r.cfg.DrainTimeout)
	defer cancelDrainLimit()
	defer context.AfterFunc(drainLimit, abort)()
	ctx, fail := context.WithCancelCause(sendCtx)
	defer fail(nil)

	started := context.AfterFunc(stop, abort) // there is nothing to drain yet
	start, err := r.beginTerm(ctx, site.pool(), l, g, session, timeout)
	started()
	if err != nil {
		return err
	}
	d := &dispatcher{
		ctx: ctx, sendCtx: sendCtx, fail: fail, lease: l, session: session, stats: r.stats, observer: r.cfg.Observer,
		wake: newSignals(), planner: start.planner, unread: plan.NewUnread(), memory: site.memory(),
	}
	t := r.newTerm(d, site, start)
	r.monitor.Load().set(termPart, nil)
	r.term.Store(t)
	defer r.term.Store(nil)

	t.run(stop, r.limits.HoldAfter/200)
	// A request that is cut off has to be repeated, so those in flight get a moment to finish.
	defer time.AfterFunc(time.Second, abort).Stop()
	return d.finish()
}

// A termStart is what a term learns before its loops run.
type termStart struct {
	store   *relaystore.Term
	planner *plan.Planner
	fenced  bool
}

func (r *runner) beginTerm(ctx context.Context, db link, l *lease, g *gate, session transport.Session, timeout time.Duration) (termStart, error) {
	permit, err := g.permit(ctx, l)
	if err != nil {
		return termStart{}, err
	}
	store, err := ask(ctx, db, func(c relaystore.Conn) (*relaystore.Term, error) {
		return relaystore.BeginImpatient(ctx, c, r.schema, l.holder, permit, timeout, r.intervals.lockWait)
	})
	if err != nil {
		return termStart{}, err
	}
	if err := g.noteCluster(ctx, permit, store.KafkaCluster); err != nil {
		return termStart{}, fmt.Errorf("note the Kafka cluster: %w", err)
	}
	fenced, err := session.BeginEpoch(ctx, l.outbox)
	if err != nil {
		return termStart{}, fmt.Errorf("become the outbox's producer: %w", err)
	}
	held := plan.Held{Newest: store.NewestHeld}
	blocked, err := ask(ctx, db, func(c relaystore.Conn) (_ []relaydata.Queue, err error) {
		if held.Queues, held.More, err = store.Queues(ctx, c, r.limits.MaxTopics); err != nil {
			return nil, err
		}
		return store.Blocked(ctx, c)
	})
	if err != nil {
		return termStart{}, err
	}
	planner := plan.New(r.limits, held)
	planner.SetBlocked(blocked)
	return termStart{store: store, planner: planner, fenced: fenced}, nil
}

func (r *runner) newTerm(d *dispatcher, site site, start termStart) *term {
	database, delay, bell := termDatabase{site: site, store: start.store}, new(readDelay), site.doorbell(start.store)
	return &term{
		dispatcher: d, site: site, doorbell: bell, fencer: newFencer(r.cfg.Logger, d, start.fenced),
		reader:     &reader{cfg: r.cfg, limits: r.limits, intervals: r.intervals, db: database, dispatcher: d, doorbell: bell, delay: delay, fullScanAt: time.Now()},
		writer:     &writer{cfg: r.cfg, db: database, dispatcher: d, stats: r.stats, readDelay: delay, keepAlive: r.intervals.keepAlive},
		maintainer: &maintainer{cfg: r.cfg, db: database, dispatcher: d, interval: r.intervals.maintenance, reloadTopics: max(r.limits.MaxTopics/10, 1)},
		router: &router{
			logger: r.cfg.Logger, db: database, dispatcher: d, monitor: r.monitor.Load(),
			interval: r.intervals.routes, waitingInterval: r.limits.RetryHeld, aligned: r.intervals.alignRoutes,
		},
	}
}

// run runs the loops until the first error, or until the drain that follows stop is over.
func (t *term) run(stop context.Context, retryTick time.Duration) {
	d := t.dispatcher
	var loops sync.WaitGroup
	maintain := func(ctx context.Context) error { return t.site.maintain(ctx, t.maintainer) }
	for _, loop := range []func(context.Context) error{t.writer.run, t.router.run, maintain} {
		loops.Go(func() {
			if err := loop(d.ctx); err != nil {
				d.fail(err)
			}
		})
	}
	loops.Go(func() { t.doorbell.run(d.ctx) })
	loops.Go(func() { t.fencer.run(d.ctx) })
	loops.Go(func() { d.runRetries(retryTick) })
	if err := t.reader.run(d.ctx, stop); err != nil {
		d.fail(err)
	}
	if stop.Err() != nil {
		d.drain()
		t.writer.finish()
	}
	loops.Wait()
}

// A termDatabase is a term's way to the database.
type termDatabase struct {
	site
	store *relaystore.Term
}

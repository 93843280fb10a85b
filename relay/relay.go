package relay

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/probe"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/history"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A Relay publishes one outbox.
type Relay struct {
	cfg       Config
	schema    pgschema.Name
	connector *pgio.Connector
	publisher Publisher
	limits    plan.Limits
	intervals intervals
	stats     *stats.Recorder

	running atomic.Bool
	// monitor is that of the latest Run, and term is the one under way. Each may be nil.
	monitor atomic.Pointer[monitor]
	term    atomic.Pointer[term]
}

// New checks cfg and returns a Relay. It connects to nothing.
func New(db *pgio.Connector, publisher Publisher, cfg Config) (*Relay, error) {
	if db == nil || publisher == nil {
		return nil, errors.New("relay: New needs a connector and a publisher")
	}
	cfg, err := cfg.checked()
	if err != nil {
		return nil, fmt.Errorf("relay: %w", err)
	}
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("relay: %w", err)
	}
	return &Relay{
		cfg: cfg, schema: schema, connector: db, publisher: publisher,
		limits: plan.DefaultLimits(), intervals: defaultIntervals, stats: stats.New(schema, stats.Topic),
	}, nil
}

// Probes answers paths that end in /healthz and /readyz. The first fails only if the relay has hung.
// The second fails while a server is out of reach, the schema is unfit or the database is not adopted, and passes on a standby.
func (r *Relay) Probes() http.Handler {
	return probe.Handler(func() error { return r.monitor.Load().live() }, func() error { return r.monitor.Load().ready() })
}

// Run publishes, or stands by, until ctx ends. It then finishes the messages that it has read, for at
// most DrainTimeout, hands the lease on and returns nil. It waits out any outage, and a schema that
// is not yet migrated. It fails only if the Relay is running already.
func (r *Relay) Run(ctx context.Context) error {
	if !r.running.CompareAndSwap(false, true) {
		return errors.New("relay: Run was called while it is running")
	}
	defer r.running.Store(false)
	m := newMonitor(r.cfg)
	r.monitor.Store(m)
	m.tellObserver()
	defer m.stop()
	db := r.connector.Open()
	defer db.Close()
	session := r.publisher.Open()
	defer session.Close()

	// The lease is kept through the drain.
	keeping, stopKeeping := context.WithCancel(context.WithoutCancel(ctx))
	keeper := &leaseKeeper{
		cfg: r.cfg, schema: r.schema, connector: r.connector, db: db, monitor: m,
		heartbeat: newHeartbeat(r.cfg, m, &r.term), acquired: make(chan *lease, 1),
	}
	g := &gate{cfg: r.cfg, session: session, monitor: m,
		history: history.NewWatcher(pgtx.FromSQL(db), history.Config{Schema: r.schema, Role: history.Relay, Logger: r.cfg.Logger})}
	var wg sync.WaitGroup
	wg.Go(func() { g.run(ctx) })
	wg.Go(func() { keeper.run(keeping) })
	wg.Go(func() { r.stats.Run(keeping, pgtx.FromSQL(db), r.cfg.Logger) })
	wg.Go(func() { r.watchBrokers(ctx, session) })
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case l := <-keeper.acquired:
			r.runTerms(ctx, l, g, session)
		}
	}
	stopKeeping()
	wg.Wait()
	return nil
}

// watchBrokers keeps readiness true while no term is looking up routes.
func (r *Relay) watchBrokers(ctx context.Context, session transport.Session) {
	for ctx.Err() == nil {
		delay := r.intervals.routes
		if r.term.Load() == nil {
			_, err := session.Routes(ctx, nil)
			if ctx.Err() == nil {
				r.monitor.Load().set(brokersPart, err)
			}
			if err != nil {
				delay /= 4
			}
		}
		wait.Sleep(ctx, delay)
	}
}

// runTerms runs one term after another for as long as the lease lasts.
func (r *Relay) runTerms(ctx context.Context, l *lease, g *gate, session transport.Session) {
	defer r.monitor.Load().set(termPart, nil)
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
	timeout := r.intervals.statement
	for ctx.Err() == nil && l.valid() {
		start := time.Now()
		err := r.runTerm(ctx, l, g, session, timeout)
		if ctx.Err() != nil || !l.valid() {
			return
		}
		if errors.Is(err, errClosed) {
			r.monitor.Load().set(termPart, nil)
		} else if relaystore.TermEnded(err) {
			r.cfg.Logger.Warn("relay: starting again from the head of the outbox", "reason", err)
		} else {
			r.monitor.Load().set(termPart, err)
		}
		lasted := time.Since(start)
		// A silent server must not raise the limit, or the next silence would take longer to notice.
		if errors.Is(err, relaystore.ErrTooSlow) && lasted < 2*timeout {
			timeout = min(2*timeout, 10*time.Minute) // the first read may have many dead rows to pass
		} else {
			timeout = r.intervals.statement
		}
		if lasted > 10*time.Second {
			backoff.Reset()
		}
		backoff.Sleep(ctx)
	}
}

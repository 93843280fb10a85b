package relay

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/probe"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A Relay publishes one outbox.
type Relay struct {
	*runner
	connector *pgio.Connector
	publisher Publisher
	running   atomic.Bool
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
	return &Relay{connector: db, publisher: publisher, runner: &runner{
		cfg: cfg, schema: schema, limits: plan.DefaultLimits(), intervals: defaultIntervals, stats: stats.New(schema, stats.Topic),
		newSite: func(time.Duration) site { return newLoneSite(cfg, db) },
	}}, nil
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
	keeper := &leaseKeeper{leaseHolder: newLeaseHolder(r.runner, uuid.New()), schema: r.schema, connector: r.connector, db: db}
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

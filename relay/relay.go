package relay

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/probe"
	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/pgio"
)

// A Relay publishes one outbox.
type Relay struct {
	cfg       Config
	schema    pgschema.Name
	connector *pgio.Connector
	publisher Publisher
	limits    limits
	pace      pace

	running atomic.Bool
	health  *health
	stats   *stats.Recorder
	// term is the one under way, or nil.
	term atomic.Pointer[term]
}

// pace is how often the relay looks at things that give no signal.
type pace struct {
	// chores is for scheduled messages, and twice that for what operators decided.
	chores time.Duration
	// routes is for the cluster while all is well.
	routes time.Duration
	// slowPoll is for the outbox while the doorbell works, and sweep for all of it.
	slowPoll, sweep time.Duration
	// statement is the first limit on a call to the database. It doubles while calls time out.
	statement time.Duration
}

var defaultPace = pace{
	chores: 500 * time.Millisecond, routes: 4 * time.Second,
	slowPoll: time.Second, sweep: 5 * time.Minute, statement: 15 * time.Second,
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
		cfg: cfg, schema: schema, connector: db, publisher: publisher, limits: defaultLimits, pace: defaultPace,
		health: newHealth(cfg), stats: stats.New(schema, stats.Topic),
	}, nil
}

// Probes answers paths that end in /healthz and /readyz. The first fails only if the relay has hung.
// The second fails while a server is out of reach or the schema is unfit, and passes on a standby.
func (r *Relay) Probes() http.Handler { return probe.Handler(r.health.live, r.health.ready) }

// Run publishes, or stands by, until ctx ends. It then finishes the messages that it has read, for at
// most DrainTimeout, hands the lease on and returns nil. It waits out any outage, and a schema that
// is not yet migrated. It fails only if the Relay is running already.
func (r *Relay) Run(ctx context.Context) error {
	if !r.running.CompareAndSwap(false, true) {
		return errors.New("relay: Run was called while it is running")
	}
	defer r.running.Store(false)
	r.health.start()
	defer r.health.stop()
	db := r.connector.Open()
	defer db.Close()
	session := &guardedSession{publisher: r.publisher}
	defer session.Close()

	// The lease is kept through the drain.
	keeping, stopKeeping := context.WithCancel(context.WithoutCancel(ctx))
	host, _ := os.Hostname()
	k := &keeper{
		Relay: r, db: db, id: uuid.New(), grants: make(chan *grant, 1),
		name: text.Storable(fmt.Sprintf("%s:%d", host, os.Getpid()), wire.MaxName),
	}
	var wg sync.WaitGroup
	wg.Go(func() { k.run(keeping) })
	wg.Go(func() { r.stats.Run(keeping, db, r.cfg.Logger) })
	wg.Go(func() { r.watchBrokers(ctx, session) })
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case g := <-k.grants:
			r.lead(ctx, g, session)
		}
	}
	stopKeeping()
	wg.Wait()
	return nil
}

// watchBrokers keeps readiness true while no term is looking up routes.
func (r *Relay) watchBrokers(ctx context.Context, session transport.Session) {
	for ctx.Err() == nil {
		pause := r.pace.routes
		if r.term.Load() == nil {
			_, err := session.Routes(ctx, nil)
			if ctx.Err() == nil {
				r.health.set(brokersPart, err)
			}
			if err != nil {
				pause /= 4
			}
		}
		wait.Sleep(ctx, pause)
	}
}

// lead runs terms for as long as the lease lasts. A term ends on any doubt, and the next starts
// from the head of the table.
func (r *Relay) lead(ctx context.Context, g *grant, session transport.Session) {
	defer r.health.set(termPart, nil)
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
	timeout := r.pace.statement
	for ctx.Err() == nil && g.valid() {
		start := time.Now()
		err := r.runTerm(ctx, g, session, timeout)
		if ctx.Err() != nil || !g.valid() {
			return
		}
		if relaystore.TermEnded(err) {
			r.cfg.Logger.Warn("relay: starting again from the head of the outbox", "reason", err)
		} else {
			r.health.set(termPart, err)
		}
		lasted := time.Since(start)
		if errors.Is(err, context.DeadlineExceeded) && lasted < 2*timeout {
			timeout = min(2*timeout, 10*time.Minute) // the first read may have many dead rows to pass
		} else {
			timeout = r.pace.statement
		}
		if lasted > 10*time.Second {
			backoff.Reset()
		}
		backoff.Sleep(ctx)
	}
}

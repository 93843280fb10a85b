package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/probe"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay/internal/plan"
)

// FleetConfig tunes a [Fleet]. The zero value is ready to use.
type FleetConfig struct {
	// Config is for each outbox. Its Direct must be nil, since each [Outbox] has its own.
	Config
	// MaxConnections bounds the connections to each database, of which an idle one has two. It is at least 4. Zero means 8.
	MaxConnections int
}

// leastConnections is one each for notifications, leases, backlogs and all else.
const leastConnections = 4

// A Fleet publishes many outboxes, in any number of databases. Each has its own lease and all the guarantees of a [Relay].
// Fleets that share outboxes spread them between themselves.
type Fleet struct {
	cfg       FleetConfig
	publisher Publisher
	limits    plan.Limits
	intervals intervals
	// memory is the budget for all the outboxes' pages, in bytes.
	memory int

	mu   sync.Mutex
	list []group
	// run is nil unless Run is under way.
	run *fleetRun
}

// NewFleet checks its arguments and returns a Fleet. It connects to nothing. The list may be empty.
func NewFleet(outboxes []Outbox, publisher Publisher, cfg FleetConfig) (*Fleet, error) {
	switch {
	case publisher == nil:
		return nil, errors.New("relay: NewFleet needs a publisher")
	case cfg.Direct != nil:
		return nil, errors.New("relay: a direct address is one database's; set it in each Outbox, and not in FleetConfig")
	case cfg.MaxConnections != 0 && cfg.MaxConnections < leastConnections:
		return nil, fmt.Errorf("relay: MaxConnections is %d; use %d or more, or zero for the default", cfg.MaxConnections, leastConnections)
	}
	var err error
	if cfg.Config, err = cfg.checked(); err != nil {
		return nil, fmt.Errorf("relay: %w", err)
	}
	cfg.MaxConnections = cmp.Or(cfg.MaxConnections, 8)
	f := &Fleet{cfg: cfg, publisher: publisher, limits: plan.DefaultLimits(), intervals: defaultIntervals.forFleet(), memory: 16 << 20}
	f.limits.PageBytes /= 2 // each server process and each request in flight has buffers of that size
	if err := f.Set(outboxes); err != nil {
		return nil, err
	}
	return f, nil
}

// forFleet leaves an idle term no timer but that for routes.
func (i intervals) forFleet() intervals {
	i.alignRoutes, i.slowPoll, i.keepAlive = true, 0, 0
	i.lockWait, i.spare = 10*time.Millisecond, 10*time.Second
	return i
}

// Set replaces the list, before or during Run. If it fails, nothing has changed. Outboxes that stay are not disturbed.
// Those that go finish the messages that they have read and give up their leases, which Set does not wait for.
func (f *Fleet) Set(outboxes []Outbox) error {
	list, err := groupByDatabase(outboxes, f.cfg.Config)
	if err != nil {
		return fmt.Errorf("relay: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.list = list; f.run != nil {
		f.run.assign()
	}
	return nil
}

// Run publishes, or stands by, until ctx ends. It then finishes the messages that it has read, for at most DrainTimeout,
// hands the leases on and returns nil. It waits out any outage. It fails only if the Fleet is running already.
func (f *Fleet) Run(ctx context.Context) error {
	f.mu.Lock()
	if f.run != nil {
		f.mu.Unlock()
		return errors.New("relay: Run was called while it is running")
	}
	r := &fleetRun{
		Fleet: f, ctx: ctx, process: uuid.New(), kafka: f.publisher.OpenShared(), budget: &budget{bytes: f.memory},
		board: newBoard(f.cfg.Observer), startedAt: time.Now(),
	}
	r.faults.Logger = f.cfg.Logger.With("component", "relay")
	f.run = r
	r.assign()
	f.mu.Unlock()

	r.watchBrokers()
	f.mu.Lock() // an assign that began before the end may still be starting loops
	r.ending = true
	f.mu.Unlock()
	r.loops.Wait()
	r.kafka.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.run = nil
	return nil
}

func (f *Fleet) running() *fleetRun {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.run
}

// Status returns how each outbox stands, and each pattern that cannot be searched, sorted by name. It is empty outside Run.
func (f *Fleet) Status() []Status {
	if r := f.running(); r != nil {
		return r.board.all()
	}
	return nil
}

// Probes answers paths that end in /healthz and /readyz. The first fails only if the fleet has hung.
// The second fails while the brokers are out of reach, or while nothing in the list can work.
func (f *Fleet) Probes() http.Handler {
	return probe.Handler(func() error { return f.running().live() }, func() error { return f.running().ready() })
}

// A fleetRun is what the databases share during one [Fleet.Run].
type fleetRun struct {
	*Fleet
	ctx       context.Context //nolint:containedctx // it is the run's lifetime
	process   uuid.UUID
	startedAt time.Time
	kafka     transport.Shared
	budget    *budget
	board     *board
	producers producers
	loops     sync.WaitGroup

	// faults has the brokers', once brokersTried.
	faults       health.Tracker
	brokersTried atomic.Bool

	// These are guarded by Fleet.mu.
	databases []*database
	ending    bool
}

// assign gives each database its part of the list, and starts those that are new. The caller holds the lock.
func (r *fleetRun) assign() {
	if r.ending {
		return
	}
	for _, d := range r.databases {
		d.entries = nil
		d.wake.Wake()
	}
	for _, g := range r.list {
		i := slices.IndexFunc(r.databases, func(d *database) bool { return d.same(g.address) })
		if i < 0 {
			d := newDatabase(r, g.address)
			i, r.databases = len(r.databases), append(r.databases, d)
			r.loops.Go(d.run)
		}
		r.databases[i].entries = g.entries
	}
}

// entriesOf returns a database's part of the list.
func (r *fleetRun) entriesOf(d *database) []entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return nil
	}
	return d.entries
}

// retire forgets a database that has no outboxes left, unless it is in the list.
func (r *fleetRun) retire(d *database) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(d.entries) > 0 && r.ctx.Err() == nil {
		return false
	}
	r.databases = slices.DeleteFunc(slices.Clone(r.databases), func(other *database) bool { return other == d })
	return true
}

func (r *fleetRun) allDatabases() []*database {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.databases
}

// watchBrokers finds out once, for all the outboxes, whether the brokers are in reach.
func (r *fleetRun) watchBrokers() {
	session := r.kafka.Open()
	defer session.Close()
	for r.ctx.Err() == nil {
		_, err := session.Routes(r.ctx, nil)
		if r.ctx.Err() != nil {
			return
		}
		r.faults.Set(brokersPart, err)
		r.brokersTried.Store(true)
		delay := r.intervals.routes
		if err != nil {
			delay /= 4
		}
		wait.Sleep(r.ctx, delay)
	}
}

// brokersFault returns why the brokers were out of reach at the last try, or nil.
func (r *fleetRun) brokersFault() error {
	f, _ := r.faults.Fault(brokersPart)
	return f.Err
}

func (r *fleetRun) live() error {
	if r == nil {
		return nil
	}
	for _, d := range r.allDatabases() {
		if silent := time.Since(*d.aliveAt.Load()); silent > hungAfter+2*r.cfg.Lease {
			return fmt.Errorf("the relay has hung for %v; restart it", silent.Round(time.Second))
		}
	}
	return nil
}

func (r *fleetRun) ready() error {
	switch {
	case r == nil:
		return errNotRunning
	case !r.brokersTried.Load():
		return fmt.Errorf("%s: %w", brokersPart.Name, errStarting)
	}
	if err := r.brokersFault(); err != nil {
		return fmt.Errorf("%s: %w", brokersPart.Name, err)
	}
	databases, statuses := r.allDatabases(), r.board.all()
	if len(databases) == 0 || slices.ContainsFunc(databases, func(d *database) bool { return d.empty.Load() }) ||
		slices.ContainsFunc(statuses, func(s Status) bool { return s.Fault == nil }) {
		return nil
	} else if len(statuses) == 0 {
		return fmt.Errorf("%s: %w", databasePart.Name, errStarting)
	}
	return fmt.Errorf("no outbox can work; the first of %d is %q: %w", len(statuses), statuses[0].Outbox, statuses[0].Fault)
}

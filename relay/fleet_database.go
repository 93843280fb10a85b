package relay

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
)

// A database does the periodic work of all the outboxes that share its connections. It shares no loop and no
// connection with another, so its faults delay no other.
type database struct {
	address
	fleet    *fleetRun
	logger   *slog.Logger
	logLimit logLimit
	pool     *pool
	listener *sharedListener
	// every is the time between two ticks. wake has the loop make a round sooner.
	every time.Duration
	wake  wait.Signal
	// entries is guarded by Fleet.mu.
	entries []entry

	faults  health.Tracker
	name    atomic.Pointer[string]
	aliveAt atomic.Pointer[time.Time]
	// down means that the last round failed as a whole. empty means that all is well, and that the patterns find nothing.
	down, empty atomic.Bool
	workers     sync.WaitGroup

	// The rest is the loop's own.
	applied            []entry
	members            []*member
	searches           map[entry]*search
	beatAt, searchedAt time.Time
	settingsChecked    bool
}

func newDatabase(f *fleetRun, a address) *database {
	every := min(f.cfg.Lease/5, 2*f.intervals.maintenance, time.Second)
	d := &database{
		address: a, fleet: f, logger: f.cfg.Logger.With("database", a.connector.String()),
		pool:  newPool(f.serverOf(a.connector), f.cfg.MaxConnections-1, &slots{connector: a.connector, patience: every / 10, spareFor: f.intervals.spare}),
		every: every, wake: wait.NewSignal(), searches: map[entry]*search{},
	}
	cfg := f.cfg.Config
	cfg.Logger, cfg.Direct = d.logger, a.direct
	d.listener = newSharedListener(cfg, a.connector, d.pool)
	d.logLimit.logger, d.logLimit.muted = d.logger, &d.down
	d.name.Store(new(""))
	d.aliveAt.Store(new(time.Now()))
	return d
}

// phases is how many moments a database may draw for its ticks. With one, all would call their server at once.
// With any, the process would wake for each alone, which costs it as much as the tick does.
const phases = 4

// run makes rounds until the database has left the list, or the fleet has stopped, and its outboxes have resigned.
func (d *database) run() {
	// The leases are kept through the drain, which requests in flight may outlast by a second.
	ctx, cancel := wait.Grace(d.fleet.ctx, d.fleet.cfg.DrainTimeout+time.Second+resignWithin)
	defer context.AfterFunc(d.fleet.ctx, d.wake.Wake)()
	d.workers.Go(func() { d.listener.run(ctx) })
	for next := d.fleet.startedAt.Add(-d.every / phases * rand.N[time.Duration](phases)); ctx.Err() == nil; d.sleep(ctx, next) {
		now := time.Now()
		d.aliveAt.Store(&now)
		ticking := !now.Before(next)
		if ticking {
			next = next.Add(now.Sub(next).Truncate(d.every) + d.every)
		}
		if d.round(ctx, ticking); len(d.members) == 0 && d.fleet.retire(d) {
			break
		}
	}
	cancel()
	for _, m := range d.members {
		m.drop()
	}
	d.follow(nil)
	d.workers.Wait()
	d.pool.slots.close()
	d.logLimit.flush(ctx, 0)
}

// sleep returns at the next tick, or when a round is wanted. Meanwhile it polls for the readers that would not be woken.
func (d *database) sleep(ctx context.Context, until time.Time) {
	tick := time.After(time.Until(until))
	var poll <-chan time.Time
	if d.listener.needsPolling() {
		poll = time.After(d.fleet.cfg.PollInterval)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			return
		case <-d.wake:
			return
		case <-d.listener.uncovered:
			if poll == nil {
				poll = time.After(d.fleet.cfg.PollInterval)
			}
		case <-poll:
			poll = nil
			start := time.Now()
			if steps := d.collect((*member).glanceSteps); len(steps) > 0 && !d.down.Load() {
				_ = d.try(ctx, steps, until) // the next tick reports a failure
				// Polling takes at most a tenth of one connection's time.
				poll = time.After(max(d.fleet.cfg.PollInterval, 9*time.Since(start)))
			}
		}
	}
}

// A round is one pass of a database's loop.
type round struct {
	now time.Time
	// Each tick looks for work, and every second one writes heartbeats too. Between ticks only what cannot wait is done.
	ticking, beating bool
	// handovers counts those that have begun.
	handovers int
}

func (d *database) round(ctx context.Context, ticking bool) {
	r := &round{now: time.Now(), ticking: ticking}
	if r.beating = ticking && r.now.Sub(d.beatAt) >= d.every*3/2; r.beating {
		d.beatAt = r.now
	}
	d.follow(d.fleet.entriesOf(d))
	if ticking || !d.down.Load() || d.fleet.ctx.Err() != nil {
		d.work(ctx, r)
	}
	d.members = slices.DeleteFunc(d.members, func(m *member) bool {
		if m.gone {
			m.drop()
		}
		return m.gone
	})
	d.empty.Store(len(d.members) == 0 && d.searchedAll())
	d.logLimit.flush(ctx, logPeriod)
}

// work makes a round's calls, and reports how they went.
func (d *database) work(ctx context.Context, r *round) {
	// The writes commit before the reads begin, so no read can make a lease late that was due in this round.
	writes := d.collect(func(m *member) []step { return m.writeSteps(ctx, r) })
	err := d.try(ctx, writes, r.now.Add(d.every/2))
	asked := len(writes) > 0
	if err == nil {
		reads := d.collect(func(m *member) []step { return m.readSteps(r) })
		asked, err = asked || len(reads) > 0, d.try(ctx, reads, r.now.Add(d.every))
	}
	if err == nil && d.searchDue(r) {
		asked, err = true, d.search(ctx)
	}
	if err == nil && !asked && d.down.Load() {
		asked, err = true, d.ping(ctx)
	}
	if err == nil && asked && !d.settingsChecked {
		d.settingsChecked = d.call(ctx, func(ctx context.Context, c *connection) error {
			pgschema.WarnIfUnfit(ctx, c, d.logger)
			return nil
		}) == nil
	}
	if ctx.Err() == nil {
		d.report(err)
	}
}

// report takes the whole database's fault, or nil.
func (d *database) report(err error) {
	changed := d.down.Load() != (err != nil)
	if err != nil {
		err = fmt.Errorf("%s: %w", d.connector, err)
		d.down.Store(true)
	}
	d.faults.Set(databasePart, err)
	for _, m := range d.members {
		m.report(err)
	}
	for _, s := range d.searches {
		s.report(err)
	}
	if d.down.Store(err != nil); changed {
		d.tellAll()
	}
}

func (d *database) tellAll() {
	for _, m := range d.members {
		d.fleet.board.changed(m.name, m)
	}
	for e, s := range d.searches {
		d.fleet.board.changed(e.name, s)
	}
}

// named completes a status.
func (d *database) named(s Status) Status {
	s.Database, s.DatabaseDown = *d.name.Load(), s.Fault != nil && d.down.Load()
	return s
}

// A step is one outbox's statement.
type step struct {
	sql string
	// done is always called. Its result is nil if the statement did not run, or if it is unknown whether that was committed.
	done func(*relaystore.Result)
	// optional means that it may be left for a later round.
	optional bool
}

func (d *database) collect(stepsOf func(*member) []step) (steps []step) {
	for _, m := range d.members {
		steps = append(steps, stepsOf(m)...)
	}
	return steps
}

// try runs steps in as few round trips as it can. The optional ones come last, and after the deadline no further round
// trip is made only for them. An error is the whole database's.
func (d *database) try(ctx context.Context, steps []step, deadline time.Time) (err error) {
	var optional []step
	steps = slices.DeleteFunc(steps, func(s step) bool {
		if s.optional {
			optional = append(optional, s)
		}
		return s.optional
	})
	rand.Shuffle(len(optional), func(i, j int) { optional[i], optional[j] = optional[j], optional[i] }) // so that each gets its turn
	steps = append(steps, optional...)
	for first := true; len(steps) > 0 && err == nil && (first || !steps[0].optional || time.Now().Before(deadline)); first = false {
		statements := make([]string, min(len(steps), relaystore.MaxEach))
		for i := range statements {
			statements[i] = steps[i].sql
		}
		var results []relaystore.Result
		err = d.call(ctx, func(ctx context.Context, c *connection) (err error) {
			results, err = relaystore.TryEach(ctx, c, statements, d.fleet.cfg.renewTimeout()/5)
			return err
		})
		for i := range results {
			steps[i].done(&results[i])
		}
		steps = steps[len(results):]
	}
	for _, s := range steps {
		s.done(nil)
	}
	return err
}

// call has the connection that is kept for the loop.
func (d *database) call(ctx context.Context, fn func(context.Context, *connection) error) error {
	ctx, cancel := context.WithTimeout(ctx, d.fleet.cfg.renewTimeout())
	defer cancel()
	return d.pool.do(ctx, tickLane, func(c *connection) error { return fn(ctx, c) })
}

func (d *database) ping(ctx context.Context) error {
	return d.call(ctx, func(ctx context.Context, c *connection) error {
		_, err := relaystore.TryEach(ctx, c, nil, time.Second)
		return err
	})
}

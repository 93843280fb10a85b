package inbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/history"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/outbox"
)

// A consumer is what [New] was given, and the handlers. It knows no driver.
type consumer struct {
	name     string
	cfg      *Config
	log      *slog.Logger
	routes   *routes
	settings inboxstore.Settings
	// poolStats lets the heartbeat tell a full pool from an outage.
	poolStats func() sql.DBStats
}

func newConsumer(name string, cfg Config) (*consumer, error) {
	if name == "" {
		return nil, errors.New(`the consumer needs a name, such as "billing"`)
	}
	schema, err := pgschema.Parse(cfg.Schema)
	if err := errors.Join(err, checkName("the name", name), cfg.complete()); err != nil {
		return nil, err
	}
	box, err := outbox.New(outbox.Config{Schema: cfg.Schema})
	if err != nil {
		return nil, err
	}
	log := cfg.Logger.With("consumer", name)
	return &consumer{name: name, cfg: &cfg, log: log, routes: &routes{cfg: &cfg, log: log, byKey: map[routeKey]*route{}},
		settings: inboxstore.Settings{
			Schema: schema, Consumer: name, Owner: cfg.Owner, Workers: cfg.Workers,
			Timeout: cfg.DatabaseTimeout, Lease: max(beatInterval(&cfg), 500*time.Millisecond),
			DeadLettersHold: !cfg.GoOnPastDeadLetters, IgnoreConflicts: cfg.IgnoreConflicts, TooOldLimit: cfg.TooOldLimit,
			TopicPrefix: cfg.prefix(), DeadLetterTopic: cfg.prefix().Add(cfg.DeadLetterTopic), Outbox: box,
		}}, nil
}

func (c *consumer) wrap(err error) error {
	if err == nil {
		return nil
	}
	if sqlstate.Unmigrated(err) {
		return fmt.Errorf("inbox: consumer %s (run `postroom migrate up`, and check Config.Schema): %w", c.name, err)
	}
	return fmt.Errorf("inbox: consumer %s: %w", c.name, err)
}

// An engine is a consumer on a database. It connects the parts, and starts and stops their loops.
// docs/architecture.md follows a message through them.
type engine struct {
	*consumer
	db     pgtx.DB
	store  *inboxstore.Replica
	stats  *stats.Recorder
	faults *faults
	terms  *terms

	dispatcher *dispatcher
	leftBehind *leftBehind
	reader     *reader
	applier    *applier
	partitions *partitions
	retrier    *retrier
	replayer   *replayer
	heartbeat  *heartbeat
	purger     *purger

	running atomic.Bool
	// watches has a *crashWatch for each partition whose records come through Process.
	watches sync.Map
}

func newEngine(c *consumer, db pgtx.DB) *engine {
	var (
		cfg, log = c.cfg, c.log
		store    = inboxstore.NewReplica(db, c.settings)
		counts   = stats.New(c.settings.Schema, stats.Consumer)
		faults   = &faults{tracker: health.Tracker{Logger: log}, store: store, poll: cfg.PollInterval, lapsing: map[string]*lapse{}}
		reporter = &reporter{consumer: c.name, observer: cfg.Observer, guard: guard.NewObserver(log), stats: counts, log: log}
		reader   = &reader{consumer: c.name, routes: c.routes, extraction: newExtraction(cfg, c.routes), retention: cfg.Retention}
		held     = new(heldKeys)
		due      = dueSignal{wait.NewSignal(), cfg.PollInterval}
		crashes  = &crashDetector{store: store, faults: faults, log: log, limit: cfg.MaxCrashes}
	)
	dispatcher := newDispatcher(cfg, c.routes, faults, held, c.poolStats)
	leftBehind := &leftBehind{dispatcher: dispatcher, faults: faults}
	terms := &terms{store: store, faults: faults, log: log, forget: held.forget, turn: wait.NewSlots(1),
		watcher: history.NewWatcher(db, history.Config{Schema: c.settings.Schema, Role: history.Consumer, Name: c.name, Logger: log})}
	positions := &positions{consumer: c.name, log: log, store: store, faults: faults, reporter: reporter, terms: terms, writer: newPositionWriter(store, cfg)}
	runner := &runner{cfg: cfg, store: store, dispatcher: dispatcher, faults: faults, reporter: reporter, log: log, databaseTimeout: cfg.DatabaseTimeout,
		leftBehind: leftBehind, slots: wait.NewSlots(schedule.MaxRunning(cfg.Workers)), aloneSlot: wait.NewSlots(1)}
	parker := &parker{store: store, reporter: reporter, dispatcher: dispatcher, leftBehind: leftBehind, held: held, due: due,
		deadLettersHold: !cfg.GoOnPastDeadLetters}
	applier := &applier{cfg: cfg, store: store, faults: faults, reporter: reporter, dispatcher: dispatcher, leftBehind: leftBehind,
		held: held, runner: runner, parker: parker, crashes: crashes, routes: c.routes}
	partitions := &partitions{consumer: c.name, cfg: cfg, log: log, store: store, faults: faults, reporter: reporter,
		reader: reader, applier: applier, dispatcher: dispatcher, positions: positions, assigned: map[*partition]struct{}{}}
	return &engine{
		consumer: c, db: db, store: store, stats: counts, faults: faults, terms: terms,
		dispatcher: dispatcher, leftBehind: leftBehind, reader: reader, applier: applier, partitions: partitions,
		retrier: &retrier{cfg: cfg, log: log, routes: c.routes, store: store, faults: faults, reporter: reporter, reader: reader,
			applier: applier, parker: parker, crashes: crashes, held: held, due: due, terms: terms, dispatcher: dispatcher, leftBehind: leftBehind},
		replayer: &replayer{log: log, store: store, partitions: partitions, renewEvery: min(4*cfg.PollInterval, time.Second)},
		heartbeat: &heartbeat{cfg: cfg, log: log, routes: c.routes, store: store, faults: faults, reporter: reporter,
			partitions: partitions, poolStats: c.poolStats},
		purger: &purger{routes: c.routes, store: store, terms: terms},
	}
}

// run runs the loops until ctx ends. source may be nil.
func (e *engine) run(ctx context.Context, source Source) error {
	if err := e.routes.freeze(source != nil); err != nil {
		return err
	}
	if !e.running.CompareAndSwap(false, true) {
		return errors.New("this Inbox is already running, in Run or Work")
	}
	defer e.running.Store(false)
	_, canReplay := source.(transport.Replayer)
	beatAt, err := e.heartbeat.start(ctx, canReplay)
	if beatAt.IsZero() {
		return err
	}

	// The heartbeat and the counts go on while handlers drain.
	draining, drained := context.WithCancel(context.WithoutCancel(ctx))
	var lastLoops sync.WaitGroup
	lastLoops.Go(func() { e.stats.Run(draining, e.db, e.log) })
	lastLoops.Go(func() { e.heartbeat.run(draining, beatAt, canReplay) })
	lastLoops.Go(func() { e.terms.watch(draining, beatInterval(e.cfg)) })
	lastLoops.Go(func() { e.heartbeat.watchPool(draining) })
	err = e.terms.each(ctx, func(ctx context.Context) error { return e.runTerm(ctx, source) })
	drained()
	lastLoops.Wait()
	return err
}

// runTerm runs the loops that work on messages, until ctx ends.
func (e *engine) runTerm(ctx context.Context, source Source) error {
	defer e.faults.clear("")
	defer e.dispatcher.closeBreakers()
	var loops sync.WaitGroup
	defer loops.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	replaySource, canReplay := source.(transport.Replayer)
	e.partitions.scout = &scout{source: replaySource, reading: wait.NewSlots(1)}
	every := func(polls time.Duration, what string, step func(context.Context) error) {
		loops.Go(func() { e.faults.every(ctx, polls*e.cfg.PollInterval, what, step) })
	}
	if !e.routes.empty() {
		loops.Go(func() { e.retrier.run(ctx) })
		every(4, "looking for resolved operations", e.retrier.wakeResolved)
	}
	if canReplay {
		every(4, "a replay", func(ctx context.Context) error { return e.replayer.runNext(ctx, replaySource) })
	}
	every(40, "purging", e.purger.purge)

	if source == nil {
		<-ctx.Done()
		return nil
	}
	return e.partitions.run(ctx, source, e.routes.topics)
}

func (e *engine) ready() error {
	if !e.running.Load() {
		return errors.New("the consumer is not running")
	}
	if faults := e.faults.describe(false); faults != "" {
		return errors.New(faults)
	}
	if e.heartbeat.seenAt.Load() == 0 || e.terms.live() == nil {
		return errors.New("the consumer is starting")
	}
	return nil
}

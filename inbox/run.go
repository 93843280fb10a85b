package inbox

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
)

// Run consumes from source, and does what [Inbox.Work] does, until ctx ends. It then gives running
// handlers Config.DrainTimeout to finish, commits its offsets and returns nil.
//
// It outlasts outages, and waits for a schema that has yet to be migrated. It returns an error only
// for what can never work, such as a faulty route.
func (in *Inbox) Run(ctx context.Context, source Source) error {
	if source == nil {
		return in.wrap(errors.New("the source is nil; to run without one, call Work"))
	}
	if err := in.freezeHandlers(); err != nil {
		return err
	}
	return in.run(ctx, source)
}

// Work is [Inbox.Run] without a source: it runs retries and redrives, purges expired ids and keeps
// the heartbeat. Some replica with the handlers must be in Run or Work while [Inbox.Process] or
// [Inbox.Deliver] is used. One without handlers only purges, as the ids of [Inbox.Claim] need.
func (in *Inbox) Work(ctx context.Context) error {
	if err := in.freeze(); err != nil {
		return err
	}
	return in.run(ctx, nil)
}

// maxBeat is the longest time between two heartbeats.
const maxBeat = 2 * time.Second

func (in *Inbox) run(ctx context.Context, source Source) error {
	if !in.running.CompareAndSwap(false, true) {
		return in.wrap(errors.New("this Inbox is already running, in Run or Work"))
	}
	defer in.running.Store(false)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	replayer, _ := source.(transport.Replayer)
	beatAt, err := in.start(ctx, replayer != nil)
	if beatAt.IsZero() {
		return in.wrap(err)
	}

	// The heartbeat and the counts go on while handlers drain.
	after, finish := context.WithCancel(context.WithoutCancel(ctx))
	var workers, keepers sync.WaitGroup
	keepers.Go(func() { in.stats.Run(after, in.db, in.log) })
	keepers.Go(func() {
		wait.Renew(after, beatAt, min(8*in.cfg.PollInterval, maxBeat), func(ctx context.Context) error { return in.beat(ctx, replayer != nil) })
		in.tidy(after, func(ctx context.Context, tx *sqlx.Tx) error { return in.store.Leave(ctx, tx, in.taker) })
	})
	if len(in.routes) > 0 {
		workers.Go(func() { in.retryLoop(ctx) })
		workers.Go(func() { in.every(ctx, 4*in.cfg.PollInterval, "looking for resolved operations", in.wakeWaiting) })
	}
	workers.Go(func() { in.every(ctx, 40*in.cfg.PollInterval, "purging", in.purge) })
	workers.Go(func() { in.watchPool(ctx) })
	if replayer != nil {
		workers.Go(func() {
			in.every(ctx, 4*in.cfg.PollInterval, "a replay", func(ctx context.Context) error { return in.replay(ctx, guardedReplayer{replayer}) })
		})
	}

	if source == nil {
		<-ctx.Done()
	} else {
		err = in.consumeFrom(ctx, source)
	}
	cancel()
	workers.Wait()
	finish()
	keepers.Wait()
	in.workedAt.Store(0)
	return in.wrap(err)
}

// start waits until the schema is usable and other replicas can know of this one.
// It returns when its heartbeat was sent, or the zero time if it did not start.
func (in *Inbox) start(ctx context.Context, canReplay bool) (time.Time, error) {
	backoff := wait.Backoff{Min: min(in.cfg.PollInterval, 100*time.Millisecond), Max: maxBeat}
	for {
		err := in.inTx(ctx, func(ctx context.Context, tx *sqlx.Tx) error {
			if err := in.schema.Check(ctx, tx); err != nil {
				return err
			}
			_, err := in.store.Consumer(ctx, tx, in.name)
			if err == nil {
				pgschema.WarnIfUnfit(ctx, tx, in.log)
			}
			return err
		})
		switch now := time.Now(); {
		case errors.Is(err, pgschema.ErrNew):
			return time.Time{}, err
		case err == nil && in.beat(ctx, canReplay) == nil:
			return now, nil
		case err != nil && ctx.Err() == nil:
			in.setFault(faultDatabase, "waiting for the database: "+err.Error(), true)
		}
		if !backoff.Sleep(ctx) {
			return time.Time{}, nil
		}
	}
}

func (in *Inbox) sourceReport(group string, fault error) {
	in.health.group.Store(&group)
	if fault == nil {
		in.setFault(faultSource, "", false)
		return
	}
	var partial interface{ Partial() bool }
	in.setFault(faultSource, fault.Error(), !errors.As(fault, &partial) || !partial.Partial())
}

func (in *Inbox) beat(ctx context.Context, canReplay bool) error {
	h := inboxstore.Heartbeat{Taker: in.taker, PID: os.Getpid(), Owner: in.cfg.Owner, Group: in.health.groupID(),
		Topics: slices.Clone(in.topics), CanReplay: canReplay, Partitions: in.health.positions(), Fault: in.health.describe(false)}
	h.Host, _ = os.Hostname() // it is only for people
	h.Retention, _ = in.retentions()
	for _, p := range h.Partitions {
		if !slices.Contains(h.Topics, p.Topic) {
			h.Topics = append(h.Topics, p.Topic)
		}
	}
	// A pool that handlers have used up is no outage, and must not excuse their timeouts.
	reached := false
	err := in.inTx(ctx, func(ctx context.Context, tx *sqlx.Tx) error {
		reached = true
		if err := in.store.Register(ctx, tx, in.taker); err != nil {
			return err
		}
		return in.store.Beat(ctx, tx, h)
	})
	switch pool := in.db.Stats(); {
	case err == nil:
		in.workedAt.Store(time.Now().UnixNano())
		in.setFault(faultDatabase, "", false)
	case ctx.Err() != nil:
	case !reached && pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections:
		in.setFault(faultDatabase, "every connection of the pool is in use; raise its limit or lower Config.Workers", true)
	default:
		in.health.outages.Add(1)
		in.setFault(faultDatabase, "the database is out of reach: "+err.Error(), true)
	}
	return err
}

// every calls step now and then at intervals. Its error is a fault until it succeeds.
func (in *Inbox) every(ctx context.Context, interval time.Duration, what string, step func(context.Context) error) {
	for ok := true; ok; ok = wait.Sleep(ctx, interval) {
		if err := step(ctx); err == nil {
			in.setFault(what, "", false)
		} else if ctx.Err() == nil {
			in.setFault(what, what+" fails: "+err.Error(), false)
		}
	}
}

func (in *Inbox) wakeWaiting(ctx context.Context) error {
	n, err := ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) (int64, error) { return in.store.Wake(ctx, tx, in.name) })
	if n > 0 {
		signal(in.wake)
	}
	return err
}

// watchPool warns once of database/sql's default of two idle connections, which makes workers reconnect all the time.
func (in *Inbox) watchPool(ctx context.Context) {
	for before := in.db.Stats().MaxIdleClosed; wait.Sleep(ctx, 10*time.Second); {
		now := in.db.Stats().MaxIdleClosed
		if now-before > 100 {
			in.log.Warn("the pool keeps closing connections that it needs again; call SetMaxIdleConns, or open it with package pgio",
				"idle_connections_needed", 2*in.cfg.Workers+4)
			return
		}
		before = now
	}
}

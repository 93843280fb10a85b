package inbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A heartbeat tells other replicas and operators that this process is working, and notices when the database is not.
type heartbeat struct {
	cfg        *Config
	log        *slog.Logger
	routes     *routes
	store      *inboxstore.Replica
	faults     *faults
	reporter   *reporter
	partitions *partitions
	poolStats  func() sql.DBStats
	// seenAt is when this replica or another was last known to be working, in Unix nanoseconds, or 0.
	seenAt atomic.Int64
}

// maxBeat is the longest time between two heartbeats.
const maxBeat = 2 * time.Second

func beatInterval(cfg *Config) time.Duration { return min(8*cfg.PollInterval, maxBeat) }

// start waits until the schema is usable and other replicas can know of this one.
// It returns when its heartbeat was sent, or the zero time if it did not start.
func (h *heartbeat) start(ctx context.Context, canReplay bool) (time.Time, error) {
	backoff := wait.Backoff{Min: min(h.cfg.PollInterval, 100*time.Millisecond), Max: maxBeat}
	for {
		err, now := h.store.Start(ctx, h.log), time.Now()
		if shard := h.cfg.Shard; err == nil && shard.Of != nil {
			_, retention := h.routes.retentions()
			err = h.store.JoinShards(ctx, shard.Name, shard.All, retention)
		}
		final := errors.Is(err, pgschema.ErrNew) || errors.Is(err, inboxstore.ErrWrongShard)
		if err == nil {
			err = h.beat(ctx, canReplay)
		} else if ctx.Err() == nil && !final {
			h.faults.setDatabase(fmt.Errorf("waiting for the database: %w", err))
		}
		switch {
		case err == nil:
			return now, nil
		case final:
			return time.Time{}, err
		case sqlstate.Of(err) == "22P05":
			return time.Time{}, fmt.Errorf("the database's encoding lacks a character of the name, the Owner or a route's Type; "+
				"a route without a Type takes such messages: %w", err)
		}
		if !backoff.Sleep(ctx) {
			return time.Time{}, nil
		}
	}
}

// run beats until ctx ends, and then removes the heartbeat.
func (h *heartbeat) run(ctx context.Context, lastBeat time.Time, canReplay bool) {
	wait.Renew(ctx, lastBeat, beatInterval(h.cfg), func(ctx context.Context) error { return h.beat(ctx, canReplay) })
	cleanUp(ctx, h.log, h.store.Leave)
	h.seenAt.Store(0)
}

func (h *heartbeat) beat(ctx context.Context, canReplay bool) error {
	row := inboxstore.Heartbeat{Routes: h.routes.names, PID: os.Getpid(), Group: h.reporter.groupID(), CanReplay: canReplay,
		Topics: slices.Clone(h.routes.topics), Partitions: h.partitions.progress(), Fault: h.faults.describe(true)}
	row.Host, _ = os.Hostname() // it is only for people
	row.Retention, _ = h.routes.retentions()
	for _, p := range row.Partitions {
		if !slices.Contains(row.Topics, p.Topic) {
			row.Topics = append(row.Topics, p.Topic)
		}
	}
	connected, err := h.store.Beat(ctx, row)
	switch pool := h.poolStats(); {
	case err == nil:
		h.seenAt.Store(time.Now().UnixNano())
		h.faults.setDatabase(nil)
	case ctx.Err() != nil:
	case !connected && pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections:
		// A pool that handlers have used up is no outage, and must not excuse their timeouts.
		h.faults.setDatabase(errors.New("every connection of the pool is in use; raise its limit or lower Config.Workers"))
	default:
		h.faults.outages.Add(1)
		h.faults.setDatabase(fmt.Errorf("the database is out of reach: %w", err))
	}
	return err
}

// watchPool warns once of database/sql's default of two idle connections, which makes workers reconnect all the time.
func (h *heartbeat) watchPool(ctx context.Context) {
	for before := h.poolStats().MaxIdleClosed; wait.Sleep(ctx, 10*time.Second); {
		now := h.poolStats().MaxIdleClosed
		if now-before > 100 {
			h.log.Warn("the pool keeps closing connections that it needs again; call SetMaxIdleConns, or open it with package pgio",
				"idle_connections_needed", 2*h.cfg.Workers+4)
			return
		}
		before = now
	}
}

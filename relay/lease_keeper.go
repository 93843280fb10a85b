package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/pgio"
)

// A leaseKeeper writes a lone relay's heartbeat, and takes and renews its lease.
type leaseKeeper struct {
	leaseHolder
	schema          pgschema.Name
	connector       *pgio.Connector
	db              relaystore.Conn
	schemaCheckedAt time.Time
}

const (
	// vacancyPoll is how soon a standby notices that the lease was given up.
	vacancyPoll = 200 * time.Millisecond
	// resignWithin bounds giving up the lease, which would run out anyway.
	resignWithin = 2 * time.Second
)

func (k *leaseKeeper) run(ctx context.Context) {
	every := min(k.cfg.Lease/5, time.Second)
	reached := false
	for ctx.Err() == nil {
		k.monitor.markAlive()
		start := time.Now()
		err := k.renew(ctx)
		if ctx.Err() == nil {
			k.monitor.set(databasePart, err)
		}
		k.dropIfExpired()
		if err != nil {
			k.schemaCheckedAt = time.Time{}
			wait.Sleep(ctx, every/2)
			continue
		}
		reached = true
		k.sleep(ctx, every-time.Since(start)) // a late answer has used up part of the lease that it brings
	}
	k.stepDown("")
	if reached {
		k.resign(ctx)
	}
}

// sleep waits for d, or until a standby sees that the lease is free.
func (k *leaseKeeper) sleep(ctx context.Context, d time.Duration) {
	if k.lease != nil || time.Now().Before(k.yieldUntil) {
		wait.Sleep(ctx, d)
		return
	}
	for end := time.Now().Add(d); wait.Sleep(ctx, min(vacancyPoll, d)) && time.Now().Before(end); {
		bounded, cancel := context.WithTimeout(ctx, k.cfg.renewTimeout())
		vacant, err := relaystore.Vacant(bounded, k.db, k.schema)
		cancel()
		if vacant || err != nil {
			return
		}
	}
}

// renewTimeout bounds a call that keeps the lease.
func (c Config) renewTimeout() time.Duration {
	return min(max(c.Lease, time.Second), 30*time.Second)
}

// renew writes the heartbeat, and with it takes or renews the lease if it can.
func (k *leaseKeeper) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, k.cfg.renewTimeout())
	defer cancel()
	if time.Since(k.schemaCheckedAt) > time.Minute {
		if err := k.schema.Check(ctx, k.db); err != nil {
			return fmt.Errorf("%s: %w", k.connector, err)
		}
		if k.schemaCheckedAt.IsZero() {
			pgschema.WarnIfUnfit(ctx, k.db, k.cfg.Logger)
		}
		k.schemaCheckedAt = time.Now()
	}
	length, asked := k.cfg.Lease, time.Now()
	if asked.Before(k.yieldUntil) {
		length = 0
	}
	v, err := relaystore.Beat(ctx, k.db, k.schema, k.heartbeat.instance(), length)
	if err != nil {
		return fmt.Errorf("%s: %w", k.connector, err)
	}
	if k.answered(ctx, v, length > 0, asked) {
		k.resign(ctx)
	}
	return nil
}

// resign gives up the lease in the database.
func (k *leaseKeeper) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignWithin)
	defer cancel()
	if err := relaystore.Resign(ctx, k.db, k.schema, k.heartbeat.id); err != nil {
		k.cfg.Logger.Warn("relay: the lease will run out by itself", "error", err)
	}
}

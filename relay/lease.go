package relay

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/pgio"
)

// A lease is this relay's right to publish. It lasts for as long as it is renewed in time.
type lease struct {
	holder uuid.UUID
	outbox string
	// ctx ends with the lease.
	ctx context.Context //nolint:containedctx // it is the lease's lifetime
	end context.CancelFunc
	// until is counted from before the renewal was sent, so it is before the end by the database's clock.
	until atomic.Pointer[time.Time]
	timer *time.Timer
}

// valid reads both clocks, since a process that was frozen or suspended may get here before its timer fires.
func (l *lease) valid() bool { return l.ctx.Err() == nil && !wait.Passed(*l.until.Load()) }

// A leaseKeeper writes the heartbeat, and takes and renews the lease.
type leaseKeeper struct {
	cfg       Config
	schema    pgschema.Name
	connector *pgio.Connector
	db        relaystore.Conn
	monitor   *monitor
	heartbeat *heartbeat
	// acquired carries the newest lease to Run.
	acquired chan *lease

	lease           *lease
	schemaCheckedAt time.Time
	// Until yieldUntil it leaves the lease to a healthy standby.
	yieldUntil time.Time
	standingBy bool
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
		if k.lease != nil && !k.lease.valid() {
			k.stepDown("it could not be renewed in time")
		}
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
	got, err := relaystore.Beat(ctx, k.db, k.schema, k.heartbeat.instance(), length)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", k.connector, err)
	case got.Outbox == "":
		k.stepDown("another relay has it")
		if !k.standingBy {
			k.standingBy = true
			k.cfg.Logger.Info("relay: standing by")
		}
	case got.HealthyStandby && k.lease != nil && max(k.monitor.failingFor(brokersPart), k.monitor.failingFor(termPart)) > 3*k.cfg.Lease:
		k.stepDown("this relay is at fault and a standby is not")
		k.yieldUntil = asked.Add(k.cfg.Lease)
		k.resign(ctx)
	default:
		k.extend(ctx, got.Outbox, asked.Add(length-length/10))
	}
	return nil
}

// extend lengthens the present lease, or begins a new one if that has run out.
func (k *leaseKeeper) extend(ctx context.Context, outbox string, until time.Time) {
	if l := k.lease; l != nil && l.valid() && l.outbox == outbox {
		l.until.Store(&until)
		l.timer.Reset(time.Until(until))
		return
	}
	k.stepDown("it could not be renewed in time")
	l := &lease{holder: k.heartbeat.id, outbox: outbox}
	l.ctx, l.end = context.WithCancel(context.WithoutCancel(ctx))
	l.until.Store(&until)
	l.timer = time.AfterFunc(time.Until(until), l.end)
	k.lease, k.standingBy = l, false
	k.cfg.Logger.Info("relay: active", "outbox", outbox)
	k.monitor.setActive(true)
	select {
	case <-k.acquired:
	default:
	}
	k.acquired <- l
}

// stepDown ends the lease in this process, and logs why unless that is empty.
func (k *leaseKeeper) stepDown(why string) {
	if k.lease == nil {
		return
	}
	k.lease.end()
	k.lease.timer.Stop()
	k.lease = nil
	k.monitor.setActive(false)
	if why != "" {
		k.cfg.Logger.Warn("relay: no longer holds the lease", "reason", why)
	}
}

// resign gives up the lease in the database.
func (k *leaseKeeper) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignWithin)
	defer cancel()
	if err := relaystore.Resign(ctx, k.db, k.schema, k.heartbeat.id); err != nil {
		k.cfg.Logger.Warn("relay: the lease will run out by itself", "error", err)
	}
}

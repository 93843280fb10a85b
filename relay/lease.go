package relay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/wire/text"
)

// A grant is the lease for as long as it is renewed in time.
type grant struct {
	holder uuid.UUID
	outbox string
	// ctx ends with the grant.
	ctx context.Context //nolint:containedctx // the grant is a lifetime
	end context.CancelFunc
	// until is counted from before the renewal was sent, so it is before the end by the database's clock.
	until atomic.Pointer[time.Time]
	timer *time.Timer
}

// valid reads the clock, since a process that was frozen may get here before its timer fires.
func (g *grant) valid() bool { return g.ctx.Err() == nil && time.Now().Before(*g.until.Load()) }

// A keeper writes the heartbeat, and takes and renews the lease.
type keeper struct {
	*Relay
	db   relaystore.Conn
	id   uuid.UUID
	name string
	// grants carries the newest grant to Run.
	grants chan *grant

	grant                 *grant
	checkedAt, yieldUntil time.Time
	standingBy            bool
}

const (
	// vacancyPoll is how soon a standby notices that the lease was given up.
	vacancyPoll = 200 * time.Millisecond
	// resignWithin bounds giving up the lease, which would run out anyway.
	resignWithin = 2 * time.Second
)

func (k *keeper) run(ctx context.Context) {
	every := min(k.cfg.Lease/5, time.Second)
	reached := false
	for ctx.Err() == nil {
		k.health.beat()
		start := time.Now()
		err := k.beat(ctx)
		if ctx.Err() == nil {
			k.health.set(databasePart, err)
		}
		if k.grant != nil && !k.grant.valid() {
			k.stepDown("it could not be renewed in time")
		}
		if err != nil {
			k.checkedAt = time.Time{}
			wait.Sleep(ctx, every/2)
			continue
		}
		reached = true
		k.rest(ctx, every-time.Since(start)) // a late answer has used up part of the lease that it brings
	}
	k.stepDown("")
	if reached {
		k.resign(ctx)
	}
}

// rest waits for d, or until a standby sees the lease free.
func (k *keeper) rest(ctx context.Context, d time.Duration) {
	if k.grant != nil || time.Now().Before(k.yieldUntil) {
		wait.Sleep(ctx, d)
		return
	}
	for end := time.Now().Add(d); wait.Sleep(ctx, min(vacancyPoll, d)) && time.Now().Before(end); {
		bounded, cancel := context.WithTimeout(ctx, k.timeout())
		vacant, err := relaystore.Vacant(bounded, k.db, k.schema)
		cancel()
		if vacant || err != nil {
			return
		}
	}
}

func (k *keeper) timeout() time.Duration { return min(max(k.cfg.Lease, time.Second), 30*time.Second) }

func (k *keeper) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, k.timeout())
	defer cancel()
	if time.Since(k.checkedAt) > time.Minute {
		if err := k.schema.Check(ctx, k.db); err != nil {
			return fmt.Errorf("%s: %w", k.connector, err)
		}
		if k.checkedAt.IsZero() {
			pgschema.WarnIfUnfit(ctx, k.db, k.cfg.Logger)
		}
		k.checkedAt = time.Now()
	}
	lease, asked := k.cfg.Lease, time.Now()
	if asked.Before(k.yieldUntil) {
		lease = 0
	}
	got, err := relaystore.Beat(ctx, k.db, k.schema, k.instance(), lease)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", k.connector, err)
	case got.Outbox == "":
		k.stepDown("another relay has it")
		if !k.standingBy {
			k.standingBy = true
			k.cfg.Logger.Info("relay: standing by")
		}
	case got.FitStandby && k.grant != nil && max(k.health.failingFor(brokersPart), k.health.failingFor(termPart)) > 3*k.cfg.Lease:
		k.stepDown("this relay is at fault and a standby is not")
		k.yieldUntil = asked.Add(k.cfg.Lease)
		k.resign(ctx)
	default:
		k.extend(ctx, got.Outbox, asked.Add(lease-lease/10))
	}
	return nil
}

func (k *keeper) instance() relaystore.Instance {
	in := relaystore.Instance{ID: k.id, Name: k.name, Owner: k.cfg.Owner, SentLog: k.cfg.SentLog}
	// If this row gets written, the database is in reach.
	if err := k.health.faultFrom(brokersPart); err != nil && !errors.Is(err, errStarting) {
		in.Fault = text.Storable(err.Error(), maxError)
	}
	if t := k.term.Load(); t != nil {
		t.describe(&in)
	}
	if k.cfg.NoDoorbell {
		in.Doorbell = "off"
	}
	return in
}

func (k *keeper) extend(ctx context.Context, outbox string, until time.Time) {
	if g := k.grant; g != nil && g.valid() && g.outbox == outbox {
		g.until.Store(&until)
		g.timer.Reset(time.Until(until))
		return
	}
	k.stepDown("it could not be renewed in time")
	g := &grant{holder: k.id, outbox: outbox}
	g.ctx, g.end = context.WithCancel(context.WithoutCancel(ctx))
	g.until.Store(&until)
	g.timer = time.AfterFunc(time.Until(until), g.end)
	k.grant, k.standingBy = g, false
	k.cfg.Logger.Info("relay: active", "outbox", outbox)
	k.health.setActive(true)
	select {
	case <-k.grants:
	default:
	}
	k.grants <- g
}

func (k *keeper) stepDown(why string) {
	if k.grant == nil {
		return
	}
	k.grant.end()
	k.grant.timer.Stop()
	k.grant = nil
	k.health.setActive(false)
	if why != "" {
		k.cfg.Logger.Warn("relay: no longer holds the lease", "reason", why)
	}
}

func (k *keeper) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignWithin)
	defer cancel()
	if err := relaystore.Resign(ctx, k.db, k.schema, k.id); err != nil {
		k.cfg.Logger.Warn("relay: the lease will run out by itself", "error", err)
	}
}

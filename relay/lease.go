package relay

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/relay/internal/spread"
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
	// handOver ends handingOver, which has a fleet's terms drain. drained is set once they have.
	handingOver context.Context //nolint:containedctx // it is a part of the lease's lifetime
	handOver    context.CancelFunc
	drained     atomic.Bool
}

// valid reads both clocks, since a process that was frozen or suspended may get here before its timer fires.
func (l *lease) valid() bool { return l.ctx.Err() == nil && !wait.Passed(*l.until.Load()) }

// A leaseHolder is one relay's side of one outbox's lease. One goroutine calls it.
type leaseHolder struct {
	cfg       Config
	monitor   *monitor
	heartbeat *heartbeat
	// acquired carries the newest lease to whoever runs the terms.
	acquired chan *lease

	lease *lease
	// Until yieldUntil it leaves the lease to a healthy standby.
	yieldUntil time.Time
	standingBy bool
}

func newLeaseHolder(r *runner, id uuid.UUID) leaseHolder {
	m := r.monitor.Load()
	return leaseHolder{cfg: r.cfg, monitor: m, heartbeat: newHeartbeat(r.cfg, id, m, &r.term), acquired: make(chan *lease, 1)}
}

// answered takes the answer to a heartbeat that was sent at asked, and that tried for the lease if tried.
// It reports whether to give up the lease in the database.
func (k *leaseHolder) answered(ctx context.Context, v relaystore.View, tried bool, asked time.Time) (yield bool) {
	self := k.heartbeat.id
	standby := slices.ContainsFunc(v.Peers, func(id uuid.UUID) bool { return !spread.Siblings(id, self) })
	switch {
	case !tried || v.Holder != self:
		k.stepDown("another relay has it")
		if !k.standingBy {
			k.standingBy = true
			k.cfg.Logger.Info("relay: standing by")
		}
	case standby && k.lease != nil && max(k.monitor.failingFor(brokersPart), k.monitor.failingFor(termPart)) > 3*k.cfg.Lease:
		k.stepDown("this relay is at fault and a standby is not")
		k.yieldUntil = asked.Add(k.cfg.Lease)
		return true
	default:
		k.extend(ctx, v.Outbox, asked.Add(k.cfg.Lease-k.cfg.Lease/10))
	}
	return false
}

// dropIfExpired steps down from a lease that has run out.
func (k *leaseHolder) dropIfExpired() {
	if k.lease != nil && !k.lease.valid() {
		k.stepDown("it could not be renewed in time")
	}
}

// extend lengthens the present lease, or begins a new one if that has run out.
func (k *leaseHolder) extend(ctx context.Context, outbox string, until time.Time) {
	if l := k.lease; l != nil && l.valid() && l.outbox == outbox {
		l.until.Store(&until)
		l.timer.Reset(time.Until(until))
		return
	} else if l != nil && l.valid() {
		k.cfg.Logger.Info("relay: the outbox has a new id, as a copy does")
		k.stepDown("")
	}
	k.stepDown("it could not be renewed in time")
	l := &lease{holder: k.heartbeat.id, outbox: outbox}
	l.ctx, l.end = context.WithCancel(context.WithoutCancel(ctx))
	l.handingOver, l.handOver = context.WithCancel(context.WithoutCancel(ctx))
	l.until.Store(&until)
	l.timer = time.AfterFunc(time.Until(until), l.end)
	k.lease, k.standingBy = l, false
	k.cfg.Logger.Info("relay: active", "outbox_id", outbox)
	k.monitor.setActive(true)
	select {
	case <-k.acquired:
	default:
	}
	k.acquired <- l
}

// stepDown ends the lease in this process, and logs why unless that is empty.
func (k *leaseHolder) stepDown(why string) {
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

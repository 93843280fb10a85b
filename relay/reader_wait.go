package relay

import (
	"context"
	"sync/atomic"
	"time"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A message that comes alone is read with the lock still held. A second within 20 ms makes the reader release it and
// read every 1 to 4 ms. If no row is there yet, the read waits in the server for up to 20 ms, so pg_stat_activity
// often shows it in PgSleep. Behind a pooler it does not wait, since it would keep a server connection from others.

// awakeFor is how long the reader looks for another message after one, before it sleeps.
// It keeps a busy application from notifying.
const awakeFor = 20 * time.Millisecond

// waitForRoom waits until the planner has room for a page, and returns what the next read does with the lock.
// It never waits while it holds the lock, which would keep writers notifying.
func (r *reader) waitForRoom(ctx context.Context, lock relaystore.LockAction) relaystore.LockAction {
	for ctx.Err() == nil {
		var room bool
		r.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) { room = p.HasRoom() })
		if room {
			break
		} else if r.asleep {
			return relaystore.ReleaseLock
		}
		r.dispatcher.wake.read.Wait(ctx, 0)
	}
	return lock
}

// waitForRows waits until the next read is worth making, and returns what that read does with the lock.
func (r *reader) waitForRows(ctx context.Context) relaystore.LockAction {
	if r.asleep {
		return r.sleep(ctx)
	}
	quiet := time.Since(r.foundAt)
	delay := min(max(r.throttle.Delay(r.last.rows), r.doorbell.leastDelay()), 2*r.cfg.PollInterval)
	r.delay.set(0)
	switch {
	case r.last.end == relaydata.AtLimit || r.last.rows >= r.limits.PageRows/4:
		return relaystore.LeaveLock
	case r.last.rows > 0:
		r.delay.set(delay)
	case r.last.waited && r.doorbell.working():
		return relaystore.TakeLock
	default:
		delay = min(max(delay, quiet/4), r.cfg.PollInterval)
	}
	r.doorbell.rung().Wait(ctx, delay)
	if quiet >= awakeFor && r.doorbell.working() {
		return relaystore.TakeLock
	}
	return relaystore.LeaveLock
}

// sleep waits for a notification. A message that comes alone is read with the lock still held, which saves two reads.
func (r *reader) sleep(ctx context.Context) relaystore.LockAction {
	if !r.doorbell.working() || r.doorbell.lockLost() || r.last.end != relaydata.AtEnd {
		return relaystore.ReleaseLock
	}
	var slowPoll <-chan time.Time
	if r.intervals.slowPoll > 0 {
		slowPoll = time.After(r.intervals.slowPoll)
	}
	select {
	case <-r.doorbell.rung():
	case <-ctx.Done():
	case <-slowPoll:
		return relaystore.LeaveLock
	}
	if quiet := time.Since(r.foundAt); quiet < awakeFor || quiet < time.Second && r.throttle.Overloaded() {
		return relaystore.ReleaseLock
	}
	return relaystore.LeaveLock
}

// A readDelay is the reader's last delay under steady traffic, which the writer reads too.
type readDelay struct{ nanoseconds atomic.Int64 }

func (d *readDelay) set(delay time.Duration) { d.nanoseconds.Store(int64(delay)) }

// scale lengthens the interval of other database work while the reader slows down for an overloaded database.
func (d *readDelay) scale(interval time.Duration) time.Duration {
	return max(interval, 4*time.Duration(d.nanoseconds.Load()))
}

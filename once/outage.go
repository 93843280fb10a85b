package once

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
)

// A callTracker guards one process's [decide.RecentCalls].
type callTracker struct {
	mu     sync.Mutex
	recent decide.RecentCalls
	// loggedHanging is whether the log last said that the target hangs.
	loggedHanging atomic.Bool
}

func (c *callTracker) snapshot() decide.RecentCalls {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recent
}

func (c *callTracker) begin(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Begin(now)
}

func (c *callTracker) end(call decide.EndedCall, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.End(call, took)
}

func (c *callTracker) stored(call decide.EndedCall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Stored(call)
}

// awaitAnswer waits while the target seems to hang, as the caller's own call would have, since it may only be slow.
// It reports whether there was such a wait, and it is over.
func (c *callTracker) awaitAnswer(ctx context.Context) (waited bool) {
	for ; c.snapshot().Hanging(time.Now()); waited = true {
		if !wait.Sleep(ctx, 20*time.Millisecond) {
			return false
		}
	}
	return waited
}

// logHanging logs when the target begins to hang.
func (o *op) logHanging(ctx context.Context) {
	seen := o.calls.snapshot()
	if hanging := seen.Hanging(time.Now()); !o.calls.loggedHanging.Swap(hanging) && hanging {
		o.s.log.WarnContext(ctx, "the target has stopped answering; new calls wait until a running one ends", "operation", o.name, "running", seen.Running)
	}
}

// storeLookupInOutage stores what a lookup of r showed about the target, if there is an outage.
func (o *op) storeLookupInOutage(ctx context.Context, r *row, re decide.Reply) {
	if r.InOutage && ctx.Err() == nil {
		o.updateOutage(ctx, func(out oncestore.Outage) oncestore.Outage { return decide.OutageAfterLookup(out, re) })
	}
}

// updateOutage stores and logs a change of the outage. If that fails, the next call's outcome makes up for it.
func (o *op) updateOutage(ctx context.Context, change func(oncestore.Outage) oncestore.Outage) {
	ctx, cancel := wait.Grace(ctx, recordGrace)
	defer cancel()
	before, after, err := o.s.db.UpdateOutage(ctx, o.name, change)
	switch {
	case err != nil:
		o.s.log.WarnContext(ctx, "cannot record whether an operation's target answers", "operation", o.name, "error", err)
	case after.Paused() && !before.Paused():
		o.s.log.WarnContext(ctx, "operation is paused after calls with an unknown outcome", "operation", o.name, "cause", after.Cause,
			"streak", after.Streak, "owner", o.rules.Owner, "next", "Fix the target. The operation goes on by itself when a probe gets an answer.")
	case before.Paused() && !after.Paused():
		o.s.log.InfoContext(ctx, "operation goes on, since its target answers", "operation", o.name, "paused_for", before.Now.Sub(before.PausedAt))
		o.due.Wake()
	}
}

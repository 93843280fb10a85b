package relay

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A dispatcher guards a term's planner with a lock, and starts what the planner wants done.
// It sends the requests to Kafka itself, and wakes the other loops for the rest.
type dispatcher struct {
	// ctx ends at the term's first error, which is passed to fail. Requests in flight run under sendCtx.
	ctx, sendCtx context.Context //nolint:containedctx // they are the term's lifetime
	fail         context.CancelCauseFunc

	lease    *lease
	session  transport.Session
	stats    *stats.Recorder
	observer Observer
	memory   *account
	wake     signals
	sends    sync.WaitGroup

	mu      sync.Mutex
	planner *plan.Planner
	unread  *plan.Unread
	// lateWrite wakes the writer for work that may wait. It is nil while there is none.
	lateWrite *time.Timer
}

// signals wake the loops that [plan.Due] names.
type signals struct{ read, lookup, retry, write, writeNow wait.Signal }

func newSignals() signals {
	return signals{wait.NewSignal(), wait.NewSignal(), wait.NewSignal(), wait.NewSignal(), wait.NewSignal()}
}

// locked calls fn with the lock held, and starts nothing.
func (d *dispatcher) locked(fn func(*plan.Planner, *plan.Unread)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fn(d.planner, d.unread)
}

// update tells the planner of an event, and starts whatever it then wants done.
func (d *dispatcher) update(event func(p *plan.Planner, now time.Time)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	event(d.planner, now)
	d.memory.settle(d.planner)
	if d.ctx.Err() != nil {
		return
	}
	if !d.lease.valid() {
		d.lease.end()
		return
	}
	for _, req := range d.planner.Requests(now) {
		d.sends.Go(func() { d.send(req) })
	}
	due := d.planner.Due(now)
	wakeIf(due.Read, d.wake.read)
	wakeIf(due.Lookup, d.wake.lookup)
	wakeIf(due.Retry, d.wake.retry)
	wakeIf(due.Write, d.wake.write)
	wakeIf(due.WriteNow, d.wake.writeNow)
	if due.WriteLater && d.lateWrite == nil {
		d.lateWrite = time.AfterFunc(backlogCollectFor, d.wake.write.Wake)
	}
}

func (d *dispatcher) takeWrite() (plan.Write, *plan.Fetch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lateWrite != nil {
		d.lateWrite.Stop()
		d.lateWrite = nil
	}
	return d.planner.TakeWrite(time.Now())
}

func wakeIf(due bool, s wait.Signal) {
	if due {
		s.Wake()
	}
}

func (d *dispatcher) send(req *plan.Request) {
	err := d.session.Send(d.sendCtx, req.Leader, req.Batches)
	end := time.Now()
	for _, b := range req.Batches {
		if err == nil && (b.Sent < 0 || b.Sent > len(b.Messages)) {
			err = fmt.Errorf("the publisher acknowledged %d of %d messages", b.Sent, len(b.Messages))
		}
	}
	if err != nil {
		d.fail(fmt.Errorf("publish: %w", err))
		return
	}
	for _, b := range req.Batches {
		if b.Err == nil && b.Sent > 0 {
			d.recordPublished(b, req.Start, end)
		}
	}
	d.update(func(p *plan.Planner, now time.Time) { p.Answered(req, now) })
}

func (d *dispatcher) recordPublished(b transport.Batch, start, end time.Time) {
	d.stats.Add(b.Topic, stats.Published, b.Sent)
	if d.observer == nil {
		return
	}
	messages := make([]*Message, b.Sent)
	for i := range messages {
		messages[i] = (*Message)(b.Messages[i])
	}
	d.observer.Published(Published{Topic: b.Topic, Partition: b.Partition, Offset: b.Offset, Messages: messages, Start: start, End: end})
}

// runRetries tells the planner the time, every tick, while a partition waits to be tried again.
func (d *dispatcher) runRetries(tick time.Duration) {
	for d.wake.retry.Wait(d.ctx, 0) {
		for failing := true; failing && wait.Sleep(d.ctx, tick); {
			d.update(func(p *plan.Planner, _ time.Time) { failing = p.Failing() })
		}
	}
}

// drain returns when nothing more can be done for the rows in memory, or the term has ended.
func (d *dispatcher) drain() {
	for done := false; !done && wait.Sleep(d.ctx, time.Millisecond); {
		d.update(func(p *plan.Planner, now time.Time) { done = p.Drain(now) })
	}
}

// finish waits for the requests in flight of a term that has ended, and returns why it ended.
func (d *dispatcher) finish() error {
	d.mu.Lock() // an update that began before the end may still be starting requests
	err := context.Cause(d.ctx)
	d.mu.Unlock()
	d.sends.Wait()
	return err
}

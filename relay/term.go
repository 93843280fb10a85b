package relay

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/internal/transport"
)

// A term is a stretch of publishing without doubt about the lease or the outbox. Its goroutines do
// the I/O, and take turns at the core.
type term struct {
	*Relay
	grant   *grant
	session transport.Session
	db      *sql.DB
	store   *relaystore.Term
	fenced  bool
	bell    *doorbell

	// ctx ends at the first error. Requests in flight get a little longer, from sendCtx.
	ctx, sendCtx context.Context //nolint:containedctx // a term is a lifetime
	fail         context.CancelCauseFunc
	sends        sync.WaitGroup
	// Each wakes one goroutine.
	room, writable, urgent, routable, retry signal
	// flushed is set once the drain has nothing more to wait for.
	flushed atomic.Bool
	// paused is the reader's last pause under steady traffic, as a time.Duration.
	paused atomic.Int64

	mu     sync.Mutex
	core   *core
	unread *unread

	// announced is when each wait was last logged. Only the keeper uses it.
	announced map[relaystore.Wait]time.Time
}

// A signal wakes a goroutine, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await waits for the signal, or for d unless that is zero. It returns false if ctx has ended.
func (s signal) await(ctx context.Context, d time.Duration) bool {
	var timeout <-chan time.Time
	if d > 0 {
		timeout = time.After(d)
	}
	select {
	case <-s:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

var errDrained = errors.New("drained")

// runTerm returns why the term ended. The end of stop begins its drain.
func (r *Relay) runTerm(stop context.Context, g *grant, session transport.Session, timeout time.Duration) error {
	t := &term{
		Relay: r, grant: g, session: session, db: sql.OpenDB(r.connector), unread: newUnread(),
		room: newSignal(), writable: newSignal(), urgent: newSignal(), routable: newSignal(), retry: newSignal(),
		bell: &doorbell{rung: newSignal()},
	}
	defer t.db.Close() // and with it the doorbell's lock
	life, end := context.WithCancel(g.ctx)
	defer end()
	drain, endDrain := wait.Grace(stop, r.cfg.DrainTimeout)
	defer endDrain()
	defer context.AfterFunc(drain, end)()
	t.sendCtx = life
	t.ctx, t.fail = context.WithCancelCause(life)
	defer t.fail(nil)

	abort := context.AfterFunc(stop, end)
	err := t.begin(timeout)
	abort()
	if err != nil {
		return err
	}
	r.term.Store(t)
	defer r.term.Store(nil)

	var wg sync.WaitGroup
	loops := []func(context.Context) error{t.write, t.route, t.resend, t.chores, t.listen}
	for _, loop := range loops {
		wg.Go(func() {
			if err := loop(t.ctx); err != nil {
				t.fail(err)
			}
		})
	}
	if err := t.readUntil(stop); err != nil {
		t.fail(err)
	}
	t.drain(stop)
	wg.Wait()
	// Nothing starts a request any more. One that is cut off would be a duplicate, so give it a moment.
	defer time.AfterFunc(time.Second, end).Stop()
	t.mu.Lock()
	err = context.Cause(t.ctx)
	t.mu.Unlock()
	t.sends.Wait()
	return err
}

func (t *term) begin(timeout time.Duration) (err error) {
	if t.store, err = relaystore.Begin(t.ctx, t.db, t.schema, t.grant.holder, timeout); err != nil {
		return err
	}
	if t.fenced, err = t.session.BeginEpoch(t.ctx, t.grant.outbox); err != nil {
		return fmt.Errorf("become the outbox's producer: %w", err)
	}
	if !t.fenced {
		t.cfg.Logger.Warn("relay: the brokers will not refuse this relay's predecessors, so after a takeover a stale copy may land last; " +
			"allow it the transactional ids that start with postroom-")
	}
	queues, more, err := t.store.Queues(t.ctx, t.db, t.limits.maxTopics)
	if err != nil {
		return err
	}
	shut, err := t.store.Shut(t.ctx, t.db)
	if err != nil {
		return err
	}
	t.core = newCore(t.limits, queues, more, t.store.NewestHeld)
	t.core.sawShut(shut)
	t.health.set(termPart, nil)
	return nil
}

// drain returns when the term has ended. After a stop it ends it, once the rows in memory are settled.
func (t *term) drain(stop context.Context) {
	if stop.Err() == nil {
		<-t.ctx.Done()
		return
	}
	for done := false; !done && wait.Sleep(t.ctx, time.Millisecond); {
		t.decide(func(now time.Time) {
			t.core.draining = true
			done = t.core.drained(now)
		})
	}
	t.flushed.Store(true)
	t.writable.raise()
	t.urgent.raise()
	<-t.ctx.Done()
}

// decide tells the core of an event, and starts whatever it then wants done.
func (t *term) decide(event func(now time.Time)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, c := time.Now(), t.core
	event(now)
	if t.ctx.Err() != nil {
		return
	}
	if !t.grant.valid() {
		t.grant.end()
		return
	}
	for _, req := range c.requests(now) {
		t.sends.Go(func() { t.send(req) })
	}
	if c.hasRoom() {
		t.room.raise()
	}
	if c.unknown || c.doubt {
		t.routable.raise()
	}
	if c.doubt {
		t.retry.raise()
	}
	releasable := c.fetch == nil && c.nextQueue(now) != nil
	if releasable || c.wantsWrite() {
		t.writable.raise()
		if releasable || len(c.work.moves) > 0 || len(c.work.sent) >= 2*c.pageRows {
			t.urgent.raise()
		}
	}
}

func (t *term) send(req *request) {
	err := t.session.Send(t.sendCtx, req.leader, req.batches)
	end := time.Now()
	for _, b := range req.batches {
		if err == nil && (b.Sent < 0 || b.Sent > len(b.Messages)) {
			err = fmt.Errorf("the publisher acknowledged %d of %d messages", b.Sent, len(b.Messages))
		}
	}
	if err != nil {
		t.fail(fmt.Errorf("publish: %w", err))
		return
	}
	for _, b := range req.batches {
		if b.Err != nil || b.Sent == 0 {
			continue
		}
		t.stats.Add(b.Topic, stats.Published, b.Sent)
		if o := t.cfg.Observer; o != nil {
			messages := make([]*Message, b.Sent)
			for i := range messages {
				messages[i] = (*Message)(b.Messages[i])
			}
			o.Published(Published{b.Topic, b.Partition, b.Offset, messages, req.start, end})
		}
	}
	t.decide(func(now time.Time) { t.core.answered(req, now) })
}

// resend gives the core the time while a lane waits to try again.
func (t *term) resend(ctx context.Context) error {
	for t.retry.await(ctx, 0) {
		for failing := true; failing && wait.Sleep(ctx, t.limits.holdAfter/200); {
			t.decide(func(time.Time) { failing = t.core.failing() })
		}
	}
	return nil
}

// route looks up the topics: at once for a new one, soon after a failure, and now and then anyway.
func (t *term) route(ctx context.Context) error {
	for {
		var names []string
		t.decide(func(now time.Time) { names = t.core.lookup(now) })
		asked := time.Now()
		routes, err := t.session.Routes(ctx, names)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the term has its cause already
		}
		if err == nil && len(routes) != len(names) {
			return fmt.Errorf("the publisher gave %d routes for %d topics", len(routes), len(names))
		}
		t.health.set(brokersPart, err)
		guardPartitions(routes, t.fail)
		var resized []resize
		pause, least := t.pace.routes, t.limits.holdAfter/20
		t.decide(func(now time.Time) {
			if err != nil {
				t.core.unreachable()
				least *= 4
				return
			}
			if resized = t.core.routed(names, routes, asked, now); t.core.troubled() {
				pause = t.limits.retryHeld
			}
		})
		for _, r := range resized {
			t.cfg.Logger.Warn("relay: a topic's partition count changed, so its keys move and may be out of order across the change",
				"topic", r.topic, "from", r.from, "to", r.to)
		}
		for due, answered := false, time.Now(); !due; {
			if !t.routable.await(ctx, max(pause-time.Since(answered), time.Millisecond)) {
				return nil
			}
			t.mu.Lock()
			if t.core.doubt {
				pause = least
			}
			due = t.core.unknown || time.Since(answered) >= pause
			t.mu.Unlock()
		}
	}
}

// maxLogged bounds the waits logged for one heartbeat, since one broker may lead hundreds of partitions.
const maxLogged = 10

// describe adds the term to a heartbeat, and logs the waits that are new.
func (t *term) describe(in *relaystore.Instance) {
	now := time.Now()
	t.mu.Lock()
	in.Partitions, in.Waiting = t.core.report(now)
	t.mu.Unlock()
	in.Fenced, in.Doorbell = t.fenced, t.bell.String()
	if in.Fault != "" {
		return // it explains them all
	}
	announced := make(map[relaystore.Wait]time.Time, len(in.Waiting))
	fresh := 0
	for _, w := range in.Waiting {
		id := relaystore.Wait{Topic: w.Topic, Partition: w.Partition, Reason: w.Reason}
		if announced[id] = t.announced[id]; now.Sub(announced[id]) > 5*time.Minute {
			announced[id] = now
			if fresh++; fresh > maxLogged {
				continue
			}
			t.cfg.Logger.Warn("relay: messages wait, and will go on in order once the cause is mended",
				"topic", w.Topic, "partition", w.Partition, "reason", w.Reason, "error", w.Error)
		}
	}
	if fresh > maxLogged {
		t.cfg.Logger.Warn("relay: more topics or partitions wait; postroom status lists them", "count", fresh-maxLogged)
	}
	t.announced = announced
}

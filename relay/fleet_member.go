package relay

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/store/history"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/relay/internal/spread"
)

// A member is one outbox of a fleet. Its own goroutine runs its terms, and its database's loop keeps its lease.
type member struct {
	runner
	db          *database
	name, entry string
	gate        gate
	// ctx ends when it is to drain and leave. It has drained once stopped is set.
	ctx     context.Context //nolint:containedctx // it is the member's lifetime
	stop    context.CancelFunc
	stopped atomic.Bool
	// checking is set during a full check of the history.
	checking atomic.Bool

	// The rest is the database's loop's.
	holder     leaseHolder
	candidate  spread.Candidate
	statements *relaystore.Statements
	foundBy    entry
	// leaving means that it is no longer in the list, and gone that it has nothing left to do.
	leaving, gone bool
	// fit means that the schema's version was, at fitAt. announced means that it may have a row in relay_instance.
	fit, announced bool
	fitAt          time.Time
	// The next round writes a heartbeat if beatNow, with which it tries for the lease if take, or gives that up if release.
	beatNow, take, release bool
	handingOver            *lease
	// writes and reads are how the last statements of each kind went.
	writes, reads outcome
	// Until these times, the tick leaves the history unchecked, expired rows in place, and looking to the term.
	checkAt, expireAt, lookAt time.Time
	// viewAt, unless zero, is when another's lease will run out before the next tick.
	viewAt time.Time
	// quietAt is when the last look was made, if it found nothing to do.
	quietAt time.Time
}

// An outcome is the latest result of a kind of statement.
type outcome struct {
	err      error
	failures int
	// missed means that it is the first to find a table missing.
	missed bool
}

func (o *outcome) set(err error) {
	o.missed = sqlstate.Unmigrated(err) && !sqlstate.Unmigrated(o.err)
	if o.err, o.failures = err, o.failures+1; err == nil {
		o.failures = 0
	}
}

// fault passes over a brief lock, which the tick does not wait for.
func (o *outcome) fault() error {
	if o.failures < 3 && (relaystore.Locked(o.err) || relaystore.Overran(o.err)) {
		return nil
	}
	return o.err
}

func (d *database) newMember(e entry, schema pgschema.Name) *member {
	f, id := d.fleet, spread.ID(d.fleet.process, uuid.New())
	m := &member{
		db: d, name: e.outboxName(schema), entry: e.name, foundBy: e,
		candidate: spread.Candidate{Self: id, Tick: d.every}, statements: relaystore.NewStatements(schema, id),
	}
	cfg := f.cfg.Config
	if cfg.Logger = d.logLimit.loggerFor(m.name); cfg.Observer != nil {
		cfg.Observer = memberObserver{cfg.Observer, m}
	}
	m.cfg, m.schema, m.limits, m.intervals, m.stats = cfg, schema, f.limits, f.intervals, stats.New(schema, stats.Topic)
	m.newSite = func(timeout time.Duration) site { return newFleetSite(m, timeout) }
	m.monitor.Store(newMonitor(cfg))
	m.holder = newLeaseHolder(&m.runner, id)
	m.gate = gate{
		cfg: cfg, session: f.kafka.Open(), monitor: m.holder.monitor,
		history: history.NewWatcher(transactions{d.pool}, history.Config{Schema: schema, Role: history.Relay, Logger: cfg.Logger}),
		shut:    func() bool { return d.down.Load() || f.brokersFault() != nil },
		reserve: func(l *lease, s history.State) error { return f.producers.reserve(m.name, l, s) },
	}
	m.ctx, m.stop = context.WithCancel(f.ctx)
	f.board.add(m.name, m)
	d.workers.Go(m.run)
	return m
}

func (m *member) run() {
	for m.ctx.Err() == nil {
		select {
		case <-m.ctx.Done():
		case l := <-m.holder.acquired:
			m.serve(l)
		}
	}
	m.gate.session.Close()
	m.stopped.Store(true)
	m.db.wake.Wake()
}

// serve runs terms until the lease ends, or until they have drained for a handover or a stop.
func (m *member) serve(l *lease) {
	ctx, cancel := either(m.ctx, l.handingOver)
	defer cancel()
	m.runTerms(ctx, l, &m.gate, m.gate.session)
	m.storeCounts(l.ctx, m.intervals.lastCounts)
	l.drained.Store(true)
	m.db.wake.Wake()
}

func (m *member) storeCounts(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := m.stats.Flush(ctx, transactions{m.db.pool}); err != nil {
		m.cfg.Logger.Debug("counts for the console's charts were not stored", "error", err)
	}
}

func (m *member) status() Status {
	monitor := m.monitor.Load()
	return m.db.named(Status{Outbox: m.name, Entry: m.entry, Active: monitor.active.Load(), Fault: monitor.ready()})
}

// leave has it drain, and then resign.
func (m *member) leave() {
	m.leaving = true
	m.stop()
}

// drop ends it at once.
func (m *member) drop() {
	m.leave()
	m.db.fleet.board.remove(m.name, m)
	m.holder.stepDown("")
}

// mayHaveGone reports whether a schema that a pattern found, and that was migrated, has just been missed.
func (m *member) mayHaveGone() bool {
	return m.foundBy.pattern != "" && !m.leaving && (m.writes.missed || m.reads.missed)
}

// report follows each round, and takes the whole database's fault or nil.
func (m *member) report(down error) {
	if m.gone {
		return
	}
	m.holder.dropIfExpired()
	monitor := m.holder.monitor
	if err := cmp.Or(m.writes.fault(), m.reads.fault()); down != nil {
		monitor.set(databasePart, down)
	} else if err != nil {
		monitor.set(databasePart, fmt.Errorf("%s: %w", m.db.connector, err))
	} else if m.announced {
		monitor.set(databasePart, nil)
	}
	if f := m.db.fleet; m.term.Load() == nil && f.brokersTried.Load() {
		monitor.set(brokersPart, f.brokersFault())
	}
}

// writeSteps returns the round's statements for the lease, the heartbeat and the pulse.
func (m *member) writeSteps(ctx context.Context, r *round) []step {
	h := &m.holder
	h.dropIfExpired()
	switch {
	case m.gone:
		return nil
	case m.leaving && m.stopped.Load() && !m.checking.Load():
		return m.resignSteps()
	case m.handingOver != nil && m.handingOver.drained.Load():
		if h.lease == m.handingOver {
			h.stepDown("")
			m.release = true
		}
		m.handingOver = nil
	}
	if m.release {
		m.release = false
		return []step{{sql: m.statements.Release(), done: func(*relaystore.Result) {}}} // or else it runs out by itself
	}
	retrying := r.ticking && m.writes.err != nil
	if !m.fit || !r.beating && !m.beatNow && !retrying {
		return nil
	}
	// Outboxes that keep failing cannot use up the round.
	steps, optional := m.beatSteps(ctx, r), m.writes.failures > 1
	if r.beating && m.announced && m.writes.err == nil && !m.leaving {
		steps = append(steps, m.pulseSteps(r)...)
	}
	for i := range steps {
		steps[i].optional = optional
	}
	return steps
}

func (m *member) beatSteps(ctx context.Context, r *round) []step {
	h, length := &m.holder, time.Duration(0)
	if h.lease != nil || m.take && !m.leaving {
		length = m.cfg.Lease
	}
	m.beatNow, m.take = false, false
	sql, err := m.statements.Beat(h.heartbeat.instance(), length)
	if err != nil {
		m.writes.set(err)
		return nil
	}
	return []step{{sql: sql, done: func(result *relaystore.Result) {
		if result == nil {
			return
		}
		v, err := m.statements.ViewOf(*result)
		if err != nil {
			m.writes.set(fmt.Errorf("renew the lease: %w", err))
			m.fitAt = time.Time{}
			return
		}
		m.writes.set(nil)
		m.announced = true
		if length == 0 || v.Holder != m.candidate.Self {
			m.standBy(ctx, v, r)
		} else {
			m.hold(ctx, v, r)
		}
	}}}
}

// maxHandovers bounds those that one round of a database begins, so that each outbox's pause is short.
const maxHandovers = 16

// hold takes a view in which it has the lease.
func (m *member) hold(ctx context.Context, v relaystore.View, r *round) {
	h := &m.holder
	if h.answered(ctx, v, true, r.now) {
		m.release = true
		m.db.wake.Wake()
	} else if m.handingOver == nil && r.handovers < maxHandovers && m.candidate.HandOver(spreadView(v), time.Now()) {
		r.handovers++
		m.cfg.Logger.Info("relay: handing over to another process, to spread the outboxes")
		m.handingOver = h.lease
		h.lease.handOver()
	}
}

// standBy takes a view in which it does not have the lease.
func (m *member) standBy(ctx context.Context, v relaystore.View, r *round) {
	h, now := &m.holder, time.Now()
	well := h.monitor.firstFault(historyPart) == nil && m.db.fleet.brokersFault() == nil
	if take := m.candidate.Take(spreadView(v), well, now); take && h.lease == nil && !m.leaving && now.After(h.yieldUntil) {
		m.beatNow, m.take = true, true
		m.db.wake.Wake()
		return
	}
	if left := time.Duration(v.Left * float64(time.Second)); !v.Vacant && left < m.db.every { // its holder has missed a heartbeat
		m.viewAt = now.Add(left)
		time.AfterFunc(left, m.db.wake.Wake)
	}
	h.answered(ctx, v, false, r.now)
}

func spreadView(v relaystore.View) spread.View {
	return spread.View{Outbox: v.Outbox, Holder: v.Holder, Vacant: v.Vacant, Peers: v.Peers}
}

// pulseSteps keeps the pulse. If there is more to the history, it starts a full check.
func (m *member) pulseSteps(r *round) []step {
	pulse, ok := m.gate.history.Pulse(false)
	if !ok {
		m.checkHistory(r)
		return nil
	}
	return []step{{sql: pulse.SQL, done: func(result *relaystore.Result) {
		if result == nil {
			pulse.Done("")
		} else if pulse.Done(result.Text) {
			m.holder.monitor.set(historyPart, nil)
		} else if !relaystore.Locked(result.Err) {
			m.checkHistory(r)
		}
	}}}
}

func (m *member) checkHistory(r *round) {
	if r.now.Before(m.checkAt) || m.checking.Swap(true) {
		return
	}
	m.checkAt = r.now.Add(history.Every * 3 / 4)
	m.db.workers.Go(func() {
		m.gate.check(m.ctx)
		if m.checking.Store(false); m.ctx.Err() != nil {
			m.db.wake.Wake()
		}
	})
}

// resignSteps are tried once, since the lease and the rows would expire anyway.
func (m *member) resignSteps() (steps []step) {
	m.gone = true
	if m.holder.stepDown(""); !m.announced {
		return nil
	}
	steps = append(steps, step{sql: m.statements.Resign(), done: func(result *relaystore.Result) {
		if result != nil && result.Err != nil && !sqlstate.Unmigrated(result.Err) {
			m.cfg.Logger.Warn("relay: the lease will run out by itself", "error", result.Err)
		}
	}})
	if pulse, ok := m.gate.history.Pulse(true); ok { // or else it counts as having died
		steps = append(steps, step{sql: pulse.SQL, done: func(*relaystore.Result) { pulse.Done("") }})
	}
	return steps
}

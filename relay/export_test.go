package relay

import (
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/relay/internal/plan"
	"github.com/postroom/postroom/relay/internal/spread"
)

// Hurry shortens the relay's waits. It lengthens the one for a fleet's last counts, which a busy machine would lose.
func (r *Relay) Hurry() {
	r.intervals.maintenance, r.intervals.routes = 50*time.Millisecond, 300*time.Millisecond
	r.limits.HoldAfter, r.limits.RetryHeld = 400*time.Millisecond, 100*time.Millisecond
	r.intervals.lastCounts = time.Minute
}

// SmallPages makes a few thousand messages many pages and more than the window.
func (r *Relay) SmallPages() {
	r.limits.PageRows, r.limits.PageBytes, r.limits.Window, r.limits.UnwrittenRows = 100, 32<<10, 128<<10, 2000
	r.limits.MaxWindow = 256 << 10
}

func (r *Relay) SetSlowPoll(d time.Duration)         { r.intervals.slowPoll = d }
func (r *Relay) SetFullScan(d time.Duration)         { r.intervals.fullScan = d }
func (r *Relay) SetStatementTimeout(d time.Duration) { r.intervals.statement = d }

// Holes returns the number of unread ranges below the last, or -1 outside a term.
func (r *Relay) Holes() int {
	t := r.currentTerm()
	if t == nil {
		return -1
	}
	t.dispatcher.mu.Lock()
	defer t.dispatcher.mu.Unlock()
	return t.dispatcher.unread.Holes()
}

// Unhurry undoes Hurry.
func (r *Relay) Unhurry() { r.intervals, r.limits = defaultIntervals, plan.DefaultLimits() }

func (r *Relay) SetMaxTopics(n int) { r.limits.MaxTopics = n }

// Topics returns the number of topics in memory, or -1 outside a term.
func (r *Relay) Topics() int {
	t := r.currentTerm()
	if t == nil {
		return -1
	}
	t.dispatcher.mu.Lock()
	defer t.dispatcher.mu.Unlock()
	return t.dispatcher.planner.TopicCount()
}

// OnePageAndNoMaintenance keeps the relay away from the database while a page is in flight.
func (r *Relay) OnePageAndNoMaintenance() {
	r.limits.Window, r.limits.MaxWindow, r.intervals.maintenance = 1, 1, time.Hour
}

// ExpireLease moves the lease's end into the past without firing its timer, as a freeze does.
func (r *Relay) ExpireLease() { r.currentTerm().dispatcher.lease.until.Store(new(time.Now())) }

// fleets has the Fleet that stands in for a Relay.
var fleets sync.Map

// AsFleet returns a Fleet with r's one outbox and its settings, and has r's methods in this file look at that.
func (r *Relay) AsFleet() (*Fleet, error) {
	cfg := r.cfg
	cfg.Direct = nil
	f, err := NewFleet([]Outbox{{DB: r.connector, Direct: r.cfg.Direct}}, r.publisher, FleetConfig{Config: cfg})
	if err == nil {
		f.limits, f.intervals = r.limits, r.intervals.forFleet()
		fleets.Store(r, f)
	}
	return f, err
}

func (r *Relay) currentTerm() *term {
	f, ok := fleets.Load(r)
	if !ok {
		return r.term.Load()
	}
	if run := f.(*Fleet).running(); run != nil {
		if m, ok := run.board.current("").(*member); ok {
			return m.term.Load()
		}
	}
	return nil
}

// Hurry is [Relay.Hurry] for a fleet.
func (f *Fleet) Hurry() {
	f.intervals.maintenance, f.intervals.routes = 50*time.Millisecond, 300*time.Millisecond
	f.limits.HoldAfter, f.limits.RetryHeld = 400*time.Millisecond, 100*time.Millisecond
	f.intervals.lastCounts = time.Minute
}

func (f *Fleet) SetMemory(bytes int) { f.memory = bytes }

// Memory returns the bytes of the pages that the fleet holds.
func (f *Fleet) Memory() int { return int(f.running().budget.held.Load()) }

func (f *Fleet) QuicklyIdle() { f.intervals.spare = 50 * time.Millisecond }

// RanksFirst reports whether, of two instances, the fleet's is the one that an outbox's lease should be with.
func (f *Fleet) RanksFirst(outbox string, instances []string) bool {
	mine, other := uuid.MustParse(instances[0]), uuid.MustParse(instances[1])
	if spread.Siblings(other, spread.ID(f.running().process, other)) {
		mine, other = other, mine
	}
	return (&spread.Candidate{Self: mine, Tick: time.Second}).Take(spread.View{Outbox: outbox, Vacant: true, Peers: []uuid.UUID{other}}, true, time.Now())
}

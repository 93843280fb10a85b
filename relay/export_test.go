package relay

import (
	"time"

	"github.com/postroom/postroom/relay/internal/plan"
)

// Hurry shortens the relay's waits.
func (r *Relay) Hurry() {
	r.intervals.maintenance, r.intervals.routes = 50*time.Millisecond, 300*time.Millisecond
	r.limits.HoldAfter, r.limits.RetryHeld = 400*time.Millisecond, 100*time.Millisecond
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
	t := r.term.Load()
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
	t := r.term.Load()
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
func (r *Relay) ExpireLease() { r.term.Load().dispatcher.lease.until.Store(new(time.Now())) }

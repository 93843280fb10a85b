package relay

import "time"

// Hurry shortens the relay's waits.
func (r *Relay) Hurry() {
	r.pace.chores, r.pace.routes = 50*time.Millisecond, 300*time.Millisecond
	r.limits.holdAfter, r.limits.retryHeld = 400*time.Millisecond, 100*time.Millisecond
}

// SmallPages makes a few thousand messages many pages and more than the window.
func (r *Relay) SmallPages() {
	r.limits.pageRows, r.limits.pageBytes, r.limits.window, r.limits.unwritten = 100, 32<<10, 128<<10, 2000
	r.limits.wide = 256 << 10
}

func (r *Relay) SetSlowPoll(d time.Duration)         { r.pace.slowPoll = d }
func (r *Relay) SetSweep(d time.Duration)            { r.pace.sweep = d }
func (r *Relay) SetStatementTimeout(d time.Duration) { r.pace.statement = d }

// Holes returns the number of unread ranges below the last, or -1 outside a term.
func (r *Relay) Holes() int {
	t := r.term.Load()
	if t == nil {
		return -1
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.unread.open) - 1
}

// Unhurry undoes Hurry.
func (r *Relay) Unhurry() { r.pace, r.limits = defaultPace, defaultLimits }

func (r *Relay) SetMaxTopics(n int) { r.limits.maxTopics = n }

// Topics returns the number of topics in memory, or -1 outside a term.
func (r *Relay) Topics() int {
	t := r.term.Load()
	if t == nil {
		return -1
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.core.topics)
}

// OnePageAndNoChores keeps the relay away from the database while a page is in flight.
func (r *Relay) OnePageAndNoChores() { r.limits.window, r.limits.wide, r.pace.chores = 1, 1, time.Hour }

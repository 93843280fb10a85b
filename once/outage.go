package once

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// A callTracker guards one process's [recentCalls].
type callTracker struct {
	mu     sync.Mutex
	recent recentCalls
	// searchAt is when a worker may next search past the rows that are held back.
	searchAt time.Time
	silent   bool // as last logged
}

func (c *callTracker) with(fn func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fn()
}

// admit decides on a row that tx has locked and that is due for a call.
func (o *op) admit(ctx context.Context, tx *sqlx.Tx, r *row) (_ admission, out outage, err error) {
	var (
		seen    recentCalls
		hanging bool
		now     = time.Now()
	)
	o.calls.with(func() {
		seen = o.calls.recent
		hanging, o.calls.silent = !o.calls.silent && seen.silent(now), seen.silent(now)
	})
	if hanging {
		o.s.log.WarnContext(ctx, "the target has stopped answering; new calls wait until a running one ends", "operation", o.name, "running", seen.running)
	}
	out.Name = o.name
	if r.Outage {
		out, err = o.s.sql.GetOutage(ctx, tx, o.name)
	}
	return admit(out, seen, r, now), out, err
}

// awaitAnswer waits while the target seems to hang, as the caller's own call would have, since it may only be slow.
// It reports whether there was such a wait, and it is over.
func (o *op) awaitAnswer(ctx context.Context) bool {
	for waited := false; ; waited = true {
		var silent bool
		if o.calls.with(func() { silent = o.calls.recent.silent(time.Now()) }); !silent {
			return waited
		}
		if !wait.Sleep(ctx, 20*time.Millisecond) {
			return false
		}
	}
}

// holdBack reports whether t's row, which is due for a call, must wait. If it goes as a probe, that is counted in tx.
func (o *op) holdBack(ctx context.Context, tx *sqlx.Tx, t *turn) (bool, error) {
	verdict, out, err := o.admit(ctx, tx, t.row)
	if err == nil && verdict == admitProbe {
		// Of all who saw the probe due, the first to get the lock makes it.
		if out, err = o.s.sql.LockOutage(ctx, tx, o.name); err != nil {
			return false, err
		}
		verdict = admit(out, recentCalls{}, t.row, time.Now())
		if t.probe = verdict == admitProbe; t.probe {
			out = probed(out)
		}
		err = o.s.sql.SaveOutage(ctx, tx, out)
	}
	if verdict == admitNone {
		t.row.HeldUntil = latest(out.ProbeAt, t.row.Now.Add(firstProbeWait))
	}
	return verdict == admitNone, err
}

// lockNext locks the row that a worker should take: the one due for longest or, if that is held back, a probe or other work.
func (o *op) lockNext(ctx context.Context, tx *sqlx.Tx) (*row, error) {
	r, err := o.s.sql.LockDue(ctx, tx, o.name)
	if err != nil || !r.Waiting() {
		return r, err
	}
	verdict, out, err := o.admit(ctx, tx, r)
	if err != nil || verdict == admitCall {
		return r, err
	}
	if out.Paused() && !out.Now.Before(out.ProbeAt) {
		if probe, err := o.s.sql.LockProbe(ctx, tx, o.name); !errors.Is(err, oncestore.ErrNoRecord) {
			return probe, err
		}
		return r, nil
	}
	began, resting := time.Now(), false
	if o.calls.with(func() { resting = began.Before(o.calls.searchAt) }); resting {
		return nil, oncestore.ErrNoRecord
	}
	r, err = o.s.sql.LockUnheld(ctx, tx, out, o.policy.MaxElapsed)
	if errors.Is(err, oncestore.ErrNoRecord) { // however many rows wait, searching in vain takes a tenth of the time
		o.calls.with(func() { o.calls.searchAt = began.Add(10 * time.Since(began)) })
	}
	return r, err
}

// noteCall stores what a call showed, once its own outcome is stored in r.
func (o *op) noteCall(ctx context.Context, r *row, c endedCall) {
	if c.lengthensStreak() || r.Outage && (c.sign == answered || c.sign == noSign && c.probe) {
		o.changeOutage(ctx, func(out outage) outage { return afterCall(out, c) })
	}
}

// noteLookup stores what a lookup of r showed.
func (o *op) noteLookup(ctx context.Context, r *row, re reply) {
	if r.Outage && ctx.Err() == nil {
		failed := re.finding == mayHaveHappened && !errors.Is(re.err, ErrNotFound)
		o.changeOutage(ctx, func(out outage) outage { return afterLookup(out, failed) })
	}
}

// changeOutage has a transaction of its own, so that no hook runs while the outage is locked.
// If it fails, the next call's outcome makes up for it.
func (o *op) changeOutage(ctx context.Context, decide func(outage) outage) {
	ctx, cancel := wait.Grace(ctx, recordGrace)
	defer cancel()
	var before, after outage
	err := o.s.own(ctx, func(ctx context.Context, tx *sqlx.Tx) (err error) {
		if before, err = o.s.sql.LockOutage(ctx, tx, o.name); err != nil {
			return err
		}
		after = decide(before)
		return o.s.sql.SaveOutage(ctx, tx, after)
	})
	switch {
	case err != nil:
		o.s.log.WarnContext(ctx, "cannot record whether an operation's target answers", "operation", o.name, "error", err)
	case after.Paused() && !before.Paused():
		o.s.log.WarnContext(ctx, "operation is paused after a streak of unknown outcomes", "operation", o.name, "cause", after.Cause,
			"streak", after.Streak, "owner", o.owner, "next", "Mend the target. The operation goes on by itself when a probe gets an answer.")
	case before.Paused() && !after.Paused():
		o.s.log.InfoContext(ctx, "operation goes on, since its target answers", "operation", o.name, "paused_for", before.Now.Sub(before.PausedAt))
		o.poke()
	}
}

package inbox

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/history"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A term is the work within one incarnation of the database. A restart, a failover or a restore ends it, since
// any commit of the term may be gone. The next term starts from what is stored, with no memory of this one.
type term struct {
	history.State
	ended context.Context //nolint:containedctx // a term is a lifetime
	end   context.CancelFunc
}

// within returns a context that also ends with the term.
func (t *term) within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.ended, cancel)
	return ctx, func() { stop(); cancel() }
}

// terms watches the database's history, and begins each term.
type terms struct {
	watcher *history.Watcher
	store   *inboxstore.Replica
	faults  *faults
	log     *slog.Logger
	// forget empties what the engine remembers of the database.
	forget func()

	// turn is taken to begin a term. Run keeps it until its loops have stopped, or they would carry on in the next.
	turn    wait.Slots
	current atomic.Pointer[term]
	// checkedAt is when the history was last looked at, in Unix nanoseconds.
	checkedAt atomic.Int64
	// seniorClone is since when another copy of this database has outranked it in the group, or nil.
	seniorClone atomic.Pointer[time.Time]
}

const (
	// After outOfReachFor a term ends, so that its members leave the group to those that have found a new primary.
	outOfReachFor = 15 * time.Second
	// A rival that outlasts cloneAfter is no such member, draining. It has a database of its own.
	cloneAfter = 35 * time.Second
	// catchUpTime is how long a consumer counts as catching up after a loss, where no offset tells.
	catchUpTime = time.Hour
)

func (ts *terms) live() *term {
	if t := ts.current.Load(); t != nil && t.ended.Err() == nil {
		return t
	}
	return nil
}

// begin returns the live term, or else begins one. The caller has the turn.
func (ts *terms) begin(ctx context.Context) (*term, error) {
	if t := ts.live(); t != nil {
		return t, nil
	}
	found, err := ts.check(ctx)
	if err != nil {
		return nil, err
	}
	if err := found.Err(); err != nil {
		return nil, &fault{part: "adoption", text: err.Error(), shown: true}
	}
	t := &term{State: found}
	t.ended, t.end = context.WithCancel(context.Background())
	ts.forget()
	ts.seniorClone.Store(nil)
	ts.store.Enter(found.Incarnation, t.end)
	if last := ts.current.Swap(t); last != nil && last.Incarnation != t.Incarnation {
		ts.log.Warn("the database has restarted, failed over or been restored; going on from what it holds")
	}
	return t, nil
}

// check ends the term if its incarnation has ended.
func (ts *terms) check(ctx context.Context) (history.State, error) {
	t := ts.current.Load()
	ctx, cancel := ts.store.StepContext(ctx)
	defer cancel()
	found, err := ts.watcher.Check(ctx)
	if since := ts.seniorClone.Load(); err == nil && t != nil && since != nil && time.Since(*since) > cloneAfter {
		ts.seniorClone.Store(nil)
		found, err = ts.watcher.MarkClone(ctx, t.Incarnation)
	}
	if err != nil {
		return found, err
	}
	ts.checkedAt.Store(time.Now().UnixNano())
	ts.faults.tracker.Set(health.Part{Name: "adoption"}, found.Err())
	if t != nil && t.Incarnation != found.Incarnation {
		t.end()
	}
	return found, nil
}

// watch checks until ctx ends, so that an idle consumer notices too.
func (ts *terms) watch(ctx context.Context, interval time.Duration) {
	part := health.Part{Name: "history", Partial: true}
	for outages := ts.faults.outages.Load(); wait.Sleep(ctx, interval); {
		_, err := ts.check(ctx)
		switch t := ts.live(); {
		case err == nil:
			outages = ts.faults.outages.Load()
			ts.faults.tracker.Set(part, nil)
		case ctx.Err() != nil, time.Since(time.Unix(0, ts.checkedAt.Load())) < outOfReachFor:
		case ts.faults.outages.Load() == outages: // the heartbeat gets through, or the pool is full
			ts.faults.tracker.Set(part, fmt.Errorf("checking the database's history fails: %w", err))
		case t != nil:
			t.end()
		}
	}
	cleanUp(ctx, ts.log, ts.watcher.Leave)
}

// each calls work once in each term, until ctx ends or work fails.
func (ts *terms) each(ctx context.Context, work func(context.Context) error) (err error) {
	for ctx.Err() == nil && err == nil {
		var t *term
		if ts.faults.keepTrying(&job{stop: ctx}, func() (err error) {
			if !ts.turn.Take(ctx) {
				return ctx.Err()
			}
			if t, err = ts.begin(ctx); err != nil {
				ts.turn.Release()
			}
			return err
		}) != nil {
			return nil //nolint:nilerr // it fails only when ctx ends
		}
		within, cancel := t.within(ctx)
		err = work(within)
		cancel()
		t.end()
		ts.turn.Release()
	}
	return err
}

// once calls work with a job like j that stops with the term. If the term ends first, it calls it again in the next.
func (ts *terms) once(j *job, work func(*job) error) error {
	for {
		t, err := ts.await(j)
		if err != nil {
			return err
		}
		inTerm, cancel := *j, context.CancelFunc(nil)
		inTerm.stop, cancel = t.within(j.stop)
		err = work(&inTerm)
		if cancel(); err == nil || t.ended.Err() == nil || j.stop.Err() != nil {
			return err
		}
	}
}

// await returns the live term, which either Run or the caller begins.
func (ts *terms) await(j *job) (t *term, err error) {
	now, last := time.Now().UnixNano(), ts.checkedAt.Load()
	if ts.live() != nil && now-last > int64(2*history.Every) && ts.checkedAt.CompareAndSwap(last, now) {
		_, _ = ts.check(j.stop) // no Run does it here; claims have a check of their own
	}
	for t = ts.live(); t == nil && err == nil; {
		err = ts.faults.keepTrying(j, func() (err error) {
			briefly, cancel := context.WithTimeout(j.stop, 20*time.Millisecond)
			defer cancel()
			if t = ts.live(); t == nil && ts.turn.Take(briefly) {
				defer ts.turn.Release()
				t, err = ts.begin(j.stop)
			}
			return err
		})
	}
	return t, err
}

// judgeAsOfLoss lifts the deadline of a message that existed when a loss was detected, unless it had passed by
// the restore point. Otherwise messages that once applied would become dead letters. Only losses after recent count.
func (ts *terms) judgeAsOfLoss(d *delivery, existed, recent time.Time) {
	if d.route == nil || existed.IsZero() {
		return
	}
	for _, loss := range ts.watcher.State().Losses {
		if loss.DetectedAt.After(existed) && loss.DetectedAt.After(recent) && decide.Overdue(d.history(), loss.RestorePoint) == nil {
			d.noDeadline = true
		}
	}
}

// judgeAsOfRecentLoss is for a message whose offset does not tell whether the consumer has caught up.
func (ts *terms) judgeAsOfRecentLoss(d *delivery, existed time.Time) {
	ts.judgeAsOfLoss(d, existed, time.Now().Add(-catchUpTime))
}

// mayPurge says no while messages may yet be read again, which a purge would make too old.
func (ts *terms) mayPurge(ctx context.Context) (bool, error) {
	found := ts.watcher.State()
	if n := len(found.Losses); found.Undecided || n > 0 && time.Since(found.Losses[n-1].DetectedAt) < catchUpTime {
		return false, nil
	}
	behind, err := ts.store.CatchingUp(ctx)
	return err == nil && !behind, err
}

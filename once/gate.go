package once

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/history"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// A gate lets a process call out only from an adopted database whose present incarnation it has checked.
//
// It is also the process's witness. After a failover, others make no call from before it until each process that
// was taking leases has found them all.
type gate struct {
	watcher *history.Watcher

	// turn is held during a check or a leave, and guards the next two fields.
	turn wait.Slots
	// checkedAt is when the last check began, or zero if the process has left since. checkErr is what it gave.
	checkedAt time.Time
	checkErr  error

	mu sync.Mutex
	// users counts Run and the running calls of Do.
	users int
	// idle has a process that only calls Do leave, so that no failover waits for it.
	idle *time.Timer
	// leases has those that no later one proves: commits are lost from the end, so a lease
	// that survives speaks for all that were acknowledged before it was asked for.
	leases []witnessed
	// vouching is set from the look for the leases until the check has ended well.
	vouching bool
	// freshUntil is until when Do needs no check.
	freshUntil time.Time
}

type witnessed struct {
	oncestore.Lease
	incarnation string
	// After keptUntil, its row may have been purged.
	acknowledged, keptUntil time.Time
}

var databasePart = health.Part{Name: "the database"}

func (s *Store) newGate() *gate {
	g := &gate{turn: wait.NewSlots(1)}
	g.watcher = s.db.Watcher(s.log, g.vouchFor)
	return g
}

// incarnation is the one that was last checked, or empty.
func (g *gate) incarnation() string { return g.watcher.State().Incarnation }

// check looks at the database, unless another check has begun after since. It returns an error if that is not adopted.
func (g *gate) check(ctx context.Context, since time.Time) error {
	if !g.turn.Take(ctx) {
		return ctx.Err()
	}
	defer g.turn.Release()
	if g.checkedAt.After(since) {
		return g.checkErr
	}
	return g.checkInTurn(ctx)
}

func (g *gate) checkInTurn(ctx context.Context) error {
	began := time.Now()
	found, err := g.watcher.Check(ctx)
	if ctx.Err() == nil {
		g.checkedAt, g.checkErr = began, cmp.Or(err, found.Err())
	}
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.vouching, g.freshUntil = false, time.Time{}
	if found.Incarnation != "" {
		g.freshUntil = began.Add(2 * history.Every)
		g.leases = slices.DeleteFunc(g.leases, func(l witnessed) bool { return l.incarnation != found.Incarnation })
	}
	return found.Err()
}

// checkAside is check for a caller who holds a connection, and so must not wait long for another.
func (g *gate) checkAside(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, wait.Brief(ctx, history.Every))
	defer cancel()
	began := time.Now()
	defer g.exit(false)
	if err := g.enter(ctx); err != nil {
		return err
	}
	return g.check(ctx, began)
}

// again runs step, and once more after a check if the incarnation has changed.
func (g *gate) again(ctx context.Context, step func() error) error {
	began := time.Now()
	err := step()
	if !history.Changed(err) {
		return err
	}
	if err := g.check(ctx, began); err != nil {
		return err
	}
	return step()
}

// witness remembers a lease that was asked for at asked. It reports false if the process has vouched without it.
func (g *gate) witness(l witnessed, asked time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.vouching || l.incarnation != g.incarnation() {
		return false
	}
	g.leases = append(slices.DeleteFunc(g.leases, func(old witnessed) bool { return old.acknowledged.Before(asked) }), l)
	return true
}

func (g *gate) vouchFor() (leases []oncestore.Lease) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.vouching = true
	for _, l := range g.leases {
		if time.Now().Before(l.keptUntil) {
			leases = append(leases, l.Lease)
		}
	}
	return leases
}

// run keeps checking until ctx ends. The caller has entered.
func (g *gate) run(ctx context.Context, faults *health.Tracker) {
	for wait.Sleep(ctx, history.Every) {
		if err := g.check(ctx, time.Now()); ctx.Err() == nil {
			faults.Set(databasePart, err)
		}
	}
}

// enter has the database count this process as running, until some time after [gate.exit], which must follow.
// It returns the error of the check, if it made one.
func (g *gate) enter(ctx context.Context) error {
	g.mu.Lock()
	g.users++
	now := time.Now()
	fresh := now.Before(g.freshUntil)
	g.mu.Unlock()
	if fresh {
		return nil
	}
	return g.check(ctx, now)
}

// exit ends a use. After the last, the process leaves: now, or else when it has been idle for a while.
func (g *gate) exit(now bool) {
	g.mu.Lock()
	g.users--
	last := g.users == 0
	if last && !now {
		g.leaveLater(maxLeaveTries)
	}
	g.mu.Unlock()
	if last && now {
		_ = g.leave() // after a failure, a failover within seconds counts as a loss
	}
}

// maxLeaveTries lets an idle process outlast a failover, and vouch for it.
const maxLeaveTries = 60

// leaveLater needs g.mu.
func (g *gate) leaveLater(tries int) {
	if g.idle != nil {
		g.idle.Stop()
	}
	g.idle = time.AfterFunc(history.Every, func() {
		if g.leave() != nil && tries > 1 {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.leaveLater(tries - 1)
		}
	})
}

func (g *gate) leave() error {
	ctx, cancel := context.WithTimeout(context.Background(), history.Every)
	defer cancel()
	if !g.turn.Take(ctx) {
		return ctx.Err()
	}
	defer g.turn.Release()
	err := g.leaveInTurn(ctx)
	if history.Changed(err) {
		if err = g.checkInTurn(ctx); err == nil {
			err = g.leaveInTurn(ctx)
		}
	}
	return err
}

func (g *gate) leaveInTurn(ctx context.Context) error {
	g.mu.Lock()
	used := g.users > 0
	if !used {
		g.checkedAt, g.freshUntil = time.Time{}, time.Time{}
	}
	g.mu.Unlock()
	if used {
		return nil
	}
	return g.watcher.Leave(ctx)
}

package once

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/text"
)

const (
	heartbeatInterval = 5 * time.Second
	purgeBatch        = 500
)

// Run works the declared operations until ctx ends: it makes the calls that are due, expires leases,
// looks up what is unknown, runs hooks and purges expired keys. Any number of processes may run it.
//
// It waits out a database that cannot be reached, and returns an error if the schema's version does not fit.
// When ctx ends it takes no more work, gives running calls [Config.DrainTimeout] to finish, and returns nil.
func (s *Store) Run(ctx context.Context) error {
	if !s.setRunning(true) {
		return errors.New("once: the store is already running")
	}
	defer s.setRunning(false)

	for pause := (wait.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}); ; {
		err := s.check(ctx)
		if err == nil {
			break
		}
		if errors.Is(err, pgschema.ErrOld) || errors.Is(err, pgschema.ErrNew) {
			return fmt.Errorf("once: %w", err)
		}
		if ctx.Err() == nil {
			s.log.WarnContext(ctx, "operations wait for the database", "error", err)
		}
		if !pause.Sleep(ctx) {
			return nil
		}
	}

	draining, cancel := wait.Grace(ctx, s.drain)
	defer cancel()
	// The heartbeat and the counts outlast the workers.
	alive, leave := context.WithCancel(context.WithoutCancel(ctx))
	var workers, upkeep sync.WaitGroup
	upkeep.Go(func() { s.stats.Run(alive, s.reserved, s.log) })
	upkeep.Go(func() { s.beat(alive) })
	workers.Go(func() { s.purgeExpired(ctx) })
	for _, o := range s.declared() {
		if o.local {
			continue
		}
		workers.Go(func() {
			for o.poke(); wait.Sleep(ctx, s.poll); {
				o.poke()
			}
		})
		for range o.workers {
			workers.Go(func() { o.work(ctx, draining) })
		}
	}
	workers.Wait()
	leave()
	upkeep.Wait()
	return nil
}

// setRunning reports whether that was a change.
func (s *Store) setRunning(running bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.running != running
	s.running = running
	return changed
}

// poke wakes one idle worker. Each worker that finds a row wakes the next, so an idle operation costs one query a poll.
func (o *op) poke() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// work takes a row only when it is free to work on it, so a crash leaves no claim that was only queued.
func (o *op) work(ctx, draining context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		}
		for found := true; found && ctx.Err() == nil; {
			var err error
			found, err = o.workOne(ctx, draining)
			if ctx.Err() == nil {
				o.setFault(ctx, err)
			}
		}
	}
}

func (o *op) workOne(ctx, draining context.Context) (found bool, err error) {
	t := newTurn(false)
	// A shutdown does not cut a claim's commit short, but it does end the wait for a database that is away.
	claiming, cancel := wait.Grace(ctx, time.Second)
	defer cancel()
	err = o.s.own(claiming, func(ctx context.Context, tx *sqlx.Tx) error {
		t.began = time.Now()
		r, err := o.lockNext(ctx, tx)
		if errors.Is(err, oncestore.ErrNoRecord) {
			return nil
		}
		if err != nil {
			return err
		}
		o.poke()
		return o.takeRow(ctx, tx, t, r)
	})
	if err := o.taken(ctx, t, err); err != nil || t.row == nil || !t.row.HeldUntil.IsZero() {
		return false, err
	}
	if ctx.Err() != nil && t.job == callJob {
		draining = ctx // so the claim is given back
	}
	err = o.perform(draining, t)
	return err == nil, err
}

// setFault keeps the present fault for the heartbeat, and logs when one begins and ends.
func (o *op) setFault(ctx context.Context, err error) {
	if err == nil {
		if o.fault.Swap(nil) != nil {
			o.s.log.InfoContext(ctx, "operations go on", "operation", o.name)
		}
		return
	}
	fault := text.Storable(err.Error(), oncestore.MaxResponse)
	if o.fault.Swap(&fault) == nil {
		o.s.log.WarnContext(ctx, "operations are held up by the database; they go on when it serves again", "operation", o.name, "error", err)
	}
}

func (s *Store) beat(ctx context.Context) {
	beat := func(ctx context.Context) error {
		err := s.own(ctx, func(ctx context.Context, tx *sqlx.Tx) error {
			for _, o := range s.declared() {
				h := oncestore.Heartbeat{
					Name: o.name, Owner: o.owner, Local: o.local, HasLookup: o.hasLookup, ManualResend: o.manual,
					Retention: o.retention, DedupWindow: o.window,
				}
				if fault := o.fault.Load(); fault != nil {
					h.Fault = *fault
				}
				if err := s.sql.Beat(ctx, tx, h, 4*heartbeatInterval); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil && ctx.Err() == nil {
			s.log.WarnContext(ctx, "cannot record the heartbeat of operations", "error", err)
		}
		return err
	}
	began := time.Now()
	_ = beat(ctx) // it logs its own fault
	wait.Renew(ctx, began, heartbeatInterval, beat)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	// If this fails, the heartbeat lapses by itself.
	_ = s.own(ctx, func(ctx context.Context, tx *sqlx.Tx) error { return s.sql.Leave(ctx, tx) })
}

func (s *Store) purgeExpired(ctx context.Context) {
	for more := true; more; more = wait.Sleep(ctx, s.purge) {
		err := s.own(ctx, func(ctx context.Context, tx *sqlx.Tx) error { return s.sql.ForgetWorkers(ctx, tx) })
		for n := int64(purgeBatch); err == nil && n == purgeBatch; {
			err = s.own(ctx, func(ctx context.Context, tx *sqlx.Tx) (err error) {
				n, err = s.sql.Purge(ctx, tx, purgeBatch)
				return err
			})
		}
		if err != nil && ctx.Err() == nil {
			s.log.WarnContext(ctx, "cannot purge expired keys; they stay until the next try", "error", err)
		}
	}
}

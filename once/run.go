package once

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
)

// Run works the declared operations until ctx ends: it makes the calls that are due, expires leases,
// looks up what is unknown, runs hooks and purges expired keys. Any number of processes may run it.
//
// It waits out a database that cannot be reached or has yet to be migrated or adopted, and returns an error if the schema is too new.
// When ctx ends it takes no more work, gives running calls [Config.DrainTimeout] to finish, and returns nil.
// It does not wait for a call, a lookup or a hook that ignores its context.
func (s *Store) Run(ctx context.Context) error {
	if !s.setRunning(true) {
		return errors.New("once: the store is already running")
	}
	defer s.setRunning(false)

	if err := s.awaitSchema(ctx); err != nil || ctx.Err() != nil {
		return err
	}

	defer s.gate.exit(true)
	if err := s.gate.enter(ctx); ctx.Err() == nil {
		s.faults.Set(databasePart, err)
	}

	draining, cancel := wait.Grace(ctx, s.drain)
	defer cancel()
	// The heartbeat, the checks and the counts outlast the workers.
	alive, leave := context.WithCancel(context.WithoutCancel(ctx))
	var working, reporting sync.WaitGroup
	reporting.Go(func() { s.pools.flushStats(alive, s.stats) })
	reporting.Go(func() { heartbeat{db: s.db, log: s.log, faults: &s.faults, ops: s.declared}.run(alive) })
	reporting.Go(func() { s.gate.run(alive, &s.faults) })
	working.Go(func() { purger{db: s.db, gate: s.gate, log: s.log, interval: s.purge}.run(ctx) })
	for _, o := range s.declared() {
		if !o.local {
			working.Go(func() { (&workers{op: o}).run(ctx, draining) })
		}
	}
	working.Wait()
	leave()
	reporting.Wait()
	return nil
}

// awaitSchema waits until the schema fits or ctx ends. It returns an error if the schema is too new.
func (s *Store) awaitSchema(ctx context.Context) error {
	for pause := (wait.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}); ; {
		err := s.pools.checkSchema(ctx)
		if errors.Is(err, pgschema.ErrNew) {
			return fmt.Errorf("once: %w", err)
		}
		if ctx.Err() == nil {
			s.faults.Set(databasePart, err)
		}
		if err == nil || !pause.Sleep(ctx) {
			return nil
		}
	}
}

// setRunning reports whether that was a change.
func (s *Store) setRunning(running bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.running != running
	s.running = running
	return changed
}

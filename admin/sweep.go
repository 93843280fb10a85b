package admin

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/wire/text"
)

const (
	// sweepRate is how many outboxes a sweep visits in a second, at most, over all databases.
	sweepRate = 25
	// sweepParallel is how many it visits at once, and sweepPerDatabase how many in one database.
	sweepParallel, sweepPerDatabase = 32, 2
)

// A sweep visits each outbox of a fleet again and again. Each database has its own loop, so a slow one delays no other.
type sweep struct {
	fleet *Fleet
	// interval is the least pause between two rounds of a database.
	interval time.Duration
	visit    func(context.Context, *Admin) error
	// finished is called after each round of a database, and with an empty one when the database has left the fleet.
	finished func(context.Context, *sqlx.DB, sweepRound)
	log      *slog.Logger
	// waits is the log's message for a failure.
	waits string
}

// A sweepRound is one visit to each outbox of a database.
type sweepRound struct {
	members  []*Admin
	failures []Failure
}

func (s sweep) run(ctx context.Context) {
	var (
		loops   sync.WaitGroup
		running sync.Map
	)
	defer loops.Wait()
	slots := wait.NewSlots(sweepParallel)
	for ok := true; ok; ok = wait.Sleep(ctx, min(s.interval, time.Second)) {
		for _, db := range s.fleet.pools() {
			if _, has := running.LoadOrStore(db, true); !has {
				loops.Go(func() {
					defer running.Delete(db)
					s.loop(ctx, db, slots)
				})
			}
		}
	}
}

func (s sweep) loop(ctx context.Context, db *sqlx.DB, slots wait.Slots) {
	var told map[string]bool
	for {
		members, unsearched, listed := s.fleet.in(db)
		answers := Ask(ctx, members, AskConfig{PerDatabase: sweepPerDatabase}, func(ctx context.Context, a *Admin) (none struct{}, _ error) {
			if !slots.Take(ctx) {
				return none, ctx.Err()
			}
			defer slots.Release()
			return none, s.visit(ctx, a)
		})
		if ctx.Err() != nil {
			return
		}
		unsearched = slices.DeleteFunc(unsearched, func(f Failure) bool { return errors.Is(f.Err, errUnsearched) })
		round := sweepRound{members, Failures(answers, unsearched...)}
		told = s.tell(ctx, round.failures, told)
		s.finished(ctx, db, round)
		pause := min(s.interval, time.Second) // its pattern may be about to find some
		if len(members) > 0 {
			pause = max(s.interval, time.Duration(s.fleet.size())*time.Second/sweepRate)
		}
		if !listed || !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// tell logs, in one line each, the outboxes that have begun and ceased to fail. It returns those that fail now.
func (s sweep) tell(ctx context.Context, failures []Failure, before map[string]bool) map[string]bool {
	var (
		now          = map[string]bool{}
		begun, ended []string
		first        error
	)
	for _, f := range failures {
		if now[f.Name] = true; !before[f.Name] {
			if begun = append(begun, f.Name); first == nil {
				first = f.Err
			}
		}
	}
	for name := range before {
		if !now[name] {
			ended = append(ended, name)
		}
	}
	if len(begun) > 0 {
		s.log.ErrorContext(ctx, s.waits, "database", text.Some(begun), "error", first)
	}
	if slices.Sort(ended); len(ended) > 0 {
		s.log.InfoContext(ctx, "the fault is over", "database", text.Some(ended), "fault", s.waits)
	}
	return now
}

func (f *Fleet) pools() (pools []*sqlx.DB) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.entries {
		pools = append(pools, e.DB)
	}
	return pools
}

func (f *Fleet) size() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.members)
}

// in returns the part of the fleet that is in one database.
func (f *Fleet) in(db *sqlx.DB) (members []*Admin, unsearched []Failure, listed bool) {
	unsearched = slices.DeleteFunc(f.Unsearched(), func(f Failure) bool { return f.admin.DB() != db })
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range f.members {
		if a.DB() == db {
			members = append(members, a)
		}
	}
	return members, unsearched, slices.ContainsFunc(f.entries, func(e *fleetEntry) bool { return e.DB == db })
}

package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/bench/internal/report"
)

// work is something under way that leaves a row for each item.
type work struct {
	db        *database
	begun     *atomic.Int64                      // items, committed or not; cheap to watch
	committed func(context.Context) (int, error) // what counts
	leadIn    int64                              // items before the clock starts
	total     int
}

// A speed is a rate, and the µs of CPU for each item in this process and in PostgreSQL.
type speed struct{ rate, ownCPU, postgresCPU float64 }

// timed measures w from the end of its lead-in, until the time is up or so little is left that workers would be idle.
func (r *rig) timed(ctx context.Context, name string, w work) (s speed, err error) {
	if err := until(ctx, "the lead-in", func() (bool, error) { return w.begun.Load() >= w.leadIn, nil }); err != nil {
		return s, err
	}
	measure := func() error {
		before, errUsage := w.db.usage(os.Getpid())
		start := time.Now()
		first, err := w.committed(ctx)
		if err = errors.Join(errUsage, err); err != nil {
			return err
		}
		if first == w.total && r.short { // a busy machine can hold the clock up for that long
			return nil
		} else if first == w.total {
			return errors.New("the work was done before the clock started")
		}
		return until(ctx, "a commit while the clock runs", func() (bool, error) {
			took := time.Since(start)
			if took < r.turn && w.begun.Load() < int64(w.total)*9/10 {
				return false, nil
			}
			last, err := w.committed(ctx)
			after, errUsage := w.db.usage(os.Getpid())
			used, n := after.since(before), float64(last-first)
			s = speed{n / took.Seconds(), float64(used.process.Microseconds()) / n, float64(used.postgres.Microseconds()) / n}
			return last > first, errors.Join(err, errUsage)
		})
	}
	err = r.sampled(name, func() error { return profiled(r.profilePath(name), measure) })
	return s, err
}

// turnsIn gives each form of a setting one turn.
func (r *rig) turnsIn(ctx context.Context, in setting, turn func(context.Context, form, access, time.Duration) (speed, error)) (map[form]speed, error) {
	var undo closers
	defer undo.close()
	via, err := r.pg.access(ctx, in.pooled, in.delay, &undo)
	if err != nil {
		return nil, err
	}
	speeds := map[form]speed{}
	measure := func() (err error) {
		for _, f := range inTurn(r, in.forms) {
			if err == nil && r.only.has(f.name) {
				speeds[f], err = turn(ctx, f, via, in.pause)
			}
		}
		return err
	}
	if err := r.settle(ctx, r.pg); err != nil {
		return nil, err
	}
	if in.slowFsync {
		return speeds, r.withSlowFsync(ctx, measure)
	}
	return speeds, measure()
}

// recordSpeeds writes a setting's column. The sheet's first also gets the CPU times.
func recordSpeeds(s *report.Sheet, in setting, speeds map[form]speed, rows ...form) {
	first := len(s.Figures) == 0
	for _, f := range rows {
		got, ok := speeds[f]
		if !ok {
			continue
		}
		if s.Add(f.row, in.column, got.rate); first {
			s.Add(f.row, "Own CPU, µs each", got.ownCPU)
			s.Add(f.row, report.PostgresCPU, got.postgresCPU)
		}
	}
}

// inTurn reverses the contenders in every other run, so that a drift of the machine favours none.
func inTurn[T any](r *rig, contenders []T) []T {
	contenders = slices.Clone(contenders)
	if r.run%2 == 1 {
		slices.Reverse(contenders)
	}
	return contenders
}

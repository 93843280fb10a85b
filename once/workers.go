package once

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
)

// workers are the goroutines that take one operation's due rows.
type workers struct {
	op *op
	// searchAt is when a worker may next search past the rows that are held back.
	searchAt atomic.Pointer[time.Time]
}

// run wakes one worker at each poll. Each worker that finds a row wakes the next, so an idle operation costs one query a poll.
// When ctx ends no more rows are taken, and jobs go on until draining ends.
func (w *workers) run(ctx, draining context.Context) {
	var running sync.WaitGroup
	for range w.op.workers {
		running.Go(func() { w.work(ctx, draining) })
	}
	for w.op.due.Wake(); wait.Sleep(ctx, w.op.s.poll); {
		w.op.due.Wake()
		w.op.lapseHookOutage()
	}
	running.Wait()
}

// work takes a row only when it is free to work on it, so a crash leaves no lease on a call that was only queued.
func (w *workers) work(ctx, draining context.Context) {
	var next *job
	for found := false; next != nil || ctx.Err() == nil && (found || w.op.due.Wait(ctx, 0)); {
		var err error
		if next, found, err = w.workOne(ctx, draining, next); ctx.Err() == nil {
			w.op.s.faults.Set(w.op.part(), err)
		}
	}
}

// part is the operation as the fault tracker knows it.
func (o *op) part() health.Part { return health.Part{Name: o.name} }

func (w *workers) mayTake() bool { return !w.op.stuck.full() && w.op.s.gate.incarnation() != "" }

// workOne runs j, or with nil the job for a due row. It returns the next job, if that has taken its row already.
func (w *workers) workOne(ctx, draining context.Context, j *job) (next *job, found bool, err error) {
	if j == nil {
		if !w.mayTake() {
			return nil, false, nil
		}
		err = w.op.s.gate.again(ctx, func() error {
			j = w.op.newJob(false)
			err := w.take(ctx, j)
			j.afterTake(ctx, err)
			return err
		})
	}
	if errors.Is(err, ErrUnadopted) {
		return nil, false, nil // the gate reports it
	}
	if err != nil || j.row == nil || j.step.Wait {
		return nil, false, err
	}
	if ctx.Err() != nil && j.step.Job == decide.CallJob {
		draining = ctx // so the lease is given back
	}
	j.offerNext = func() (*job, *oncestore.Taker) {
		if ctx.Err() != nil || !w.mayTake() {
			return nil, nil
		}
		next := w.op.newJob(false)
		return next, new(w.taker(next, new(time.Time)))
	}
	select {
	case err = <-j.start(draining):
		next = j.next
	case <-j.left:
	}
	return next, err == nil, err
}

// take gives j a due row, if there is one.
func (w *workers) take(ctx context.Context, j *job) error {
	// A shutdown does not cut a lease's commit short, but it does end the wait for a database that is away.
	ctx, cancel := wait.Grace(ctx, time.Second)
	defer cancel()
	var searchBegan time.Time
	err := w.op.s.db.TakeDue(ctx, w.taker(j, &searchBegan))
	if err == nil && j.row == nil && !searchBegan.IsZero() { // however many rows wait, searching in vain takes a tenth of the time
		w.searchAt.Store(new(searchBegan.Add(10 * time.Since(searchBegan))))
	}
	return err
}

// taker takes a row for j. It sets searchBegan if it has to look past rows that are held back.
func (w *workers) taker(j *job, searchBegan *time.Time) oncestore.Taker {
	o := w.op
	return oncestore.Taker{
		Name: o.name, Incarnation: o.s.gate.incarnation(), TimeLimit: o.rules.Policy.MaxElapsed,
		Begun: func() { j.began, j.row, j.step = time.Now(), nil, decide.Step{} },
		Search: func(first *row) oncestore.Search {
			now := time.Now()
			search := decide.Search(first, o.calls.snapshot(), now)
			if search == oncestore.FindUnheld || search == oncestore.FindDecided {
				if at := w.searchAt.Load(); at != nil && now.Before(*at) {
					return oncestore.TakeNothing
				}
				*searchBegan = now
			}
			return search
		},
		Take: func(r *row) bool {
			save := j.take(r)
			if !j.step.Wait {
				o.due.Wake()
			}
			return save
		},
	}
}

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
	}
	running.Wait()
}

// work takes a row only when it is free to work on it, so a crash leaves no lease on a call that was only queued.
func (w *workers) work(ctx, draining context.Context) {
	var previous recording
	defer previous.wait()
	for found := false; ctx.Err() == nil && (found || w.op.due.Wait(ctx, 0)); {
		var err error
		if found, err = w.workOne(ctx, draining, &previous); ctx.Err() == nil {
			w.op.s.faults.Set(w.op.part(), err)
		}
	}
}

// A recording is a worker's job that has only its success left to store. The worker asks for its next row meanwhile,
// so that both share a commit.
type recording struct{ done <-chan error }

func (r *recording) wait() {
	if r.done != nil {
		<-r.done // a call's job logs its own failure
		r.done = nil
	}
}

// part is the operation as the fault tracker knows it.
func (o *op) part() health.Part { return health.Part{Name: o.name} }

func (w *workers) workOne(ctx, draining context.Context, previous *recording) (found bool, err error) {
	gate := w.op.s.gate
	if w.op.stuck.full() || gate.incarnation() == "" {
		return false, nil
	}
	var j *job
	err = gate.again(ctx, func() error {
		j = w.op.newJob(false)
		err := w.take(ctx, j)
		j.afterTake(ctx, err)
		return err
	})
	if errors.Is(err, ErrUnadopted) {
		return false, nil // the gate reports it
	}
	if err != nil || j.row == nil || j.step.Wait {
		return false, err
	}
	if ctx.Err() != nil && j.step.Job == decide.CallJob {
		draining = ctx // so the lease is given back
	}
	done := j.start(draining)
	select {
	case err = <-done:
	case <-j.left:
	case <-j.succeeded:
		previous.wait()
		previous.done = done
	}
	return err == nil, err
}

// take gives j a due row, if there is one.
func (w *workers) take(ctx context.Context, j *job) error {
	// A shutdown does not cut a lease's commit short, but it does end the wait for a database that is away.
	ctx, cancel := wait.Grace(ctx, time.Second)
	defer cancel()
	o := w.op
	var searchBegan time.Time
	err := o.s.db.TakeDue(ctx, oncestore.Taker{
		Name: o.name, Incarnation: o.s.gate.incarnation(), TimeLimit: o.rules.Policy.MaxElapsed,
		Begun: func() { j.began, j.row, j.step = time.Now(), nil, decide.Step{} },
		Search: func(first *row) oncestore.Search {
			now := time.Now()
			search := decide.Search(first, o.recentCalls(ctx), now)
			if search == oncestore.FindUnheld || search == oncestore.FindDecided {
				if at := w.searchAt.Load(); at != nil && now.Before(*at) {
					return oncestore.TakeNothing
				}
				searchBegan = now
			}
			return search
		},
		Take: func(r *row) bool {
			save := j.take(ctx, r)
			if !j.step.Wait {
				o.due.Wake()
			}
			return save
		},
	})
	if err == nil && j.row == nil && !searchBegan.IsZero() { // however many rows wait, searching in vain takes a tenth of the time
		w.searchAt.Store(new(searchBegan.Add(10 * time.Since(searchBegan))))
	}
	return err
}

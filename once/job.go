package once

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
	"github.com/postroom/postroom/outbox"
)

// A job is what one worker, or one caller of Do, does with one row: a call, a lookup or a run of the hook.
type job struct {
	op    *op
	token string
	// began is from before the lease was asked for, so the deadline for sending comes no later than the database expects.
	began time.Time
	// caller is set for a caller of Do, who may hold the application's locks and so runs no hook.
	caller bool
	step   decide.Step
	// row is the latest that is known of the row.
	row *row
	// inHook is set while the result's transaction has locked the row for the hook.
	inHook atomic.Bool
	// left is raised when the job has left users' code behind, and callerGone set if its caller then stops waiting.
	left       wait.Signal
	callerGone atomic.Bool
	// offerNext is nil unless a worker waits for the job. It returns that worker's next job and its taker, or nils.
	offerNext func() (*job, *oncestore.Taker)
	// next is the job that took a row in the commit of this one's success.
	next *job
}

func (o *op) newJob(caller bool) *job {
	return &job{op: o, token: rand.Text(), began: time.Now(), caller: caller, left: wait.NewSignal()}
}

// freeWorker tells whoever started j not to wait for its end.
func (j *job) freeWorker() { j.left.Wake() }

// take decides what j does with a locked row, and reports whether to save the row.
func (j *job) take(r *row) (save bool) {
	j.row = r
	j.step = j.op.rules.Take(r, decide.Taker{
		Token: j.token, Caller: j.caller, Recent: j.op.calls.snapshot(), Now: time.Now(), Stuck: j.op.stuck.jobs(r.Key),
	})
	return j.step.Save
}

// afterTake is told how the transaction that took the row ended. One that failed may still have committed,
// so its lease is given back, which does nothing if there was none.
func (j *job) afterTake(ctx context.Context, err error) {
	j.op.logHanging(ctx)
	switch {
	case err == nil && j.row != nil:
		j.op.s.announce(ctx, j.row)
	case err != nil && j.step.Job == decide.CallJob:
		j.record(ctx, decide.Reply{Finding: decide.NotCalled, Err: err}, nil)
	}
}

// start runs j in a goroutine of its own, so that it can be left behind.
func (j *job) start(ctx context.Context) <-chan error {
	done := make(chan error, 1)
	go func() { done <- j.run(ctx) }()
	return done
}

func (j *job) run(ctx context.Context) error {
	if j.step.Job == decide.BudgetJob {
		if err := j.askBudget(ctx); err != nil {
			return err
		}
	}
	switch j.step.Job {
	case decide.CallJob:
		j.call(ctx)
	case decide.LookupJob:
		return j.lookUp(ctx)
	case decide.HookJob:
		return j.runHook(ctx)
	}
	return nil
}

// askBudget asks for a retry between two transactions, since a shared budget needs a connection.
func (j *job) askBudget(ctx context.Context) error {
	o := j.op
	wait, granted := o.rules.Policy.Budget.Withdraw(ctx)
	j.step.Job, j.began = decide.NoJob, time.Now()
	_, err := o.s.db.Update(ctx, oncestore.Update{Name: o.name, Key: j.row.Key, Apply: func(r *row) (save bool) {
		j.row = r
		j.step.Job, save = o.rules.AfterBudget(r, j.token, granted, wait)
		return save
	}})
	j.afterTake(ctx, err)
	return err
}

func (j *job) lookUp(ctx context.Context) error {
	o := j.op
	ctx, done := o.begin(ctx, j.row, "lookup")
	deadline := time.Now().Add(o.rules.Timeout)
	lookup, misfit, stuck := j.prepare(ctx, o.lookup, deadline)
	re := decide.Reply{Err: cmp.Or(misfit, stuck)}
	if re.Err == nil {
		re = j.send(ctx, lookup, Call{Key: Key(j.row.Key), Lookup: true}, deadline)
	}
	done(re.Err)
	re = re.Plain()
	defer o.storeLookupInOutage(ctx, j.row, re)
	update := oncestore.Update{Key: j.row.Key, Apply: func(r *row) bool { return o.rules.AfterLookup(r, re, j.token, j.row.Now) }}
	if o.hook != nil && re.MayFinish() {
		if _, err := j.update(ctx, update, withHook); err == nil {
			return nil
		}
	}
	_, err := j.update(ctx, update, withoutHook)
	return err
}

// runHook checks a result that was stored without the hook, since a person may have typed it, and runs any hook for it.
func (j *job) runHook(ctx context.Context) error {
	o, result := j.op, j.row.Result
	misfit, stuck := j.superviseDecoding(ctx, time.Now().Add(o.rules.Timeout), func() error { return o.checkResult(result) })
	if stuck != nil {
		return j.hookFailed(ctx, stuck, true)
	}
	if misfit != nil || o.hook == nil {
		ctx, cancel := wait.Grace(ctx, recordGrace)
		defer cancel()
		_, err := j.update(ctx, oncestore.Update{Key: j.row.Key, Apply: func(r *row) bool {
			return decide.AfterResultCheck(r, j.token, result, misfit == nil)
		}}, withoutHook)
		return err
	}
	ran := false
	traced, done := o.begin(ctx, j.row, "hook")
	_, failure := j.update(traced, oncestore.Update{Key: j.row.Key, Apply: func(r *row) bool {
		ran = decide.StartHook(r, j.token)
		return ran
	}}, withHook)
	done(failure)
	if failure == nil {
		return nil
	}
	return j.hookFailed(ctx, failure, ran)
}

// hookFailed records the failure of a hook's job. If the users' code never ran, that costs it no run.
func (j *job) hookFailed(ctx context.Context, failure error, ran bool) error {
	o, text := j.op, failure.Error()
	counted, outage := ran && ctx.Err() == nil, errors.Is(failure, outbox.ErrUnavailable)
	news := outage && o.showHookOutage(j.row.Key, o.rules.LongestHookWait(j.row))
	ctx, cancel := wait.Grace(ctx, recordGrace)
	defer cancel()
	_, err := j.update(ctx, oncestore.Update{Key: j.row.Key, Apply: func(r *row) bool {
		return o.rules.HookFailed(r, j.token, text, counted && (!outage || o.rules.HookOverdue(r)), news)
	}}, withoutHook)
	return err
}

const withHook, withoutHook = true, false

// update changes a row in a transaction of its own, and tells of the change. If hook is set, a hook that is due runs in it.
func (j *job) update(ctx context.Context, u oncestore.Update, hook bool) (r *row, err error) {
	o, apply := j.op, u.Apply
	u.Apply = func(r *row) bool {
		save := apply(r)
		o.rules.PutOff(r, o.stuck.jobs(r.Key)...)
		return save
	}
	if u.Name = o.name; hook {
		u.Hook = j.supervisedHook
		r, err = o.s.db.UpdateWithHook(ctx, u, o.rules.Timeout)
	} else {
		r, err = o.s.db.Update(ctx, u)
	}
	if err != nil {
		return nil, err
	}
	o.s.announce(ctx, r)
	if r.Due() {
		o.due.Wake()
	}
	return r, nil
}

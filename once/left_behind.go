package once

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
)

// Invariant NoStall: a call, a lookup, a hook or an UnmarshalJSON that does not return in time is left behind, and its worker goes on.
// For as long as that run lives its row is put off, so that no process starts it again.

const (
	// stuckAfter is how long a run gets to return after its context has ended.
	stuckAfter = time.Second
	// A hook gets less, since its row is unlocked meanwhile and its call's result is not yet stored.
	hookStuckAfter = 100 * time.Millisecond
	// maxLeftBehind bounds the runs of one operation that a process leaves behind. At that, it starts no more.
	maxLeftBehind = 1000
)

// A stuckRun is users' code that has been left behind.
type stuckRun struct {
	job decide.Job
	key string
	// decoding is whether the job is stuck before its own code, in reading the stored input or result.
	decoding bool
}

func (r stuckRun) code() string {
	if r.decoding {
		return "UnmarshalJSON"
	}
	return r.job.String()
}

// leftBehind lists one operation's stuck runs in this process, oldest first.
type leftBehind struct {
	mu   sync.Mutex
	runs []stuckRun
}

// jobs returns what is stuck for a key.
func (l *leftBehind) jobs(key string) (jobs []decide.Job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range l.runs {
		if run.key == key {
			jobs = append(jobs, run.job)
		}
	}
	return jobs
}

func (l *leftBehind) full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.runs) >= maxLeftBehind
}

func (o *op) stuckPart() health.Part {
	return health.Part{Name: o.name + ", left behind", Partial: true}
}

// leaveBehind lists a run, in the log and the status too, until returned is called.
func (o *op) leaveBehind(run stuckRun) (returned func()) {
	l := &o.stuck
	change := func(to func() []stuckRun) {
		l.mu.Lock()
		defer l.mu.Unlock()
		var fault error
		if l.runs = to(); len(l.runs) > 0 {
			fault = fmt.Errorf("the %s for key %q did not return in time and was left running (such runs: %d; at %d this process starts no more); "+
				"make it return, by heeding its context if it has one, and restart the process", l.runs[0].code(), l.runs[0].key, len(l.runs), maxLeftBehind)
		}
		o.s.faults.Set(o.stuckPart(), fault)
	}
	change(func() []stuckRun { return append(l.runs, run) })
	return func() {
		change(func() []stuckRun {
			i := slices.Index(l.runs, run)
			return slices.Delete(l.runs, i, i+1)
		})
	}
}

// await waits for a run's result. It gives up a little after ctx has ended.
func await[T any](ctx context.Context, grace time.Duration, result <-chan T) (v T, returned bool) {
	select {
	case v = <-result:
		return v, true
	case <-ctx.Done():
	}
	select {
	case v = <-result:
		return v, true
	case <-time.After(grace):
		return v, false
	}
}

// abandon gives up on a run that is not a call, and puts its row off until it returns. It returns the error to record.
func abandon[T any](ctx context.Context, j *job, run stuckRun, result <-chan T) error {
	o := j.op
	returned := o.leaveBehind(run)
	alive, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go wait.Renew(alive, time.Now(), o.rules.Lease/3, func(ctx context.Context) error {
		_, err := o.s.db.Update(ctx, oncestore.Update{Name: o.name, Key: run.key, Apply: func(r *row) bool { return o.rules.PutOff(r, run.job) }})
		return err
	})
	go func() {
		<-result
		cancel()
		returned()
	}()
	time.AfterFunc(recordGrace, j.freeWorker) // a hook's last statement may keep the row locked
	return fmt.Errorf("the %s ran past its timeout and was left running", run.code())
}

// superviseDecoding runs decode, which reads the stored JSON of j's row, outside any transaction.
// It returns decode's error as misfit, or stuck if it has given up on it.
func (j *job) superviseDecoding(ctx context.Context, deadline time.Time, decode func() error) (misfit, stuck error) {
	result := make(chan error, 1)
	go func() { result <- decode() }()
	limited, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if err, returned := await(limited, stuckAfter, result); returned {
		return err, nil
	}
	return nil, abandon(ctx, j, stuckRun{job: j.step.Job, key: j.row.Key, decoding: true}, result)
}

// supervisedHook is the operation's hook for a transaction that ends with the hook's context.
func (j *job) supervisedHook(ctx context.Context, tx pgtx.Tx, r *row) error {
	result := guard.Go("OnResult", func() error { return j.op.hook(ctx, tx, r) })
	if err, returned := await(ctx, hookStuckAfter, result); returned {
		return err
	}
	return abandon(ctx, j, stuckRun{job: decide.HookJob, key: r.Key}, result)
}

// supervise runs the application's Call or Lookup. A call is waited for even after its worker has gone on,
// since its answer is worth having, and its lease is renewed meanwhile.
func (j *job) supervise(ctx context.Context, job decide.Job, run func(context.Context) decide.Reply) decide.Reply {
	result := make(chan decide.Reply, 1)
	go func() { result <- run(ctx) }()
	if re, returned := await(ctx, stuckAfter, result); returned {
		return re
	}
	if job == decide.LookupJob {
		return decide.Reply{Err: abandon(ctx, j, stuckRun{job: job, key: j.row.Key}, result)}
	}
	defer j.op.leaveBehind(stuckRun{job: job, key: j.row.Key})()
	j.offerNext = nil
	j.freeWorker()
	return <-result
}

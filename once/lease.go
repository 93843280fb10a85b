package once

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// A leaseKeeper renews the lease of one call until it is stopped or the lease is lost. The call goes on
// even then: the row's quiet time already allows for it, and its answer is worth having.
type leaseKeeper struct {
	job *job
	key string
	// deadline is the call's.
	deadline time.Time
	// askedAt is from before the lease was last granted, or the zero time once it is lost.
	askedAt atomic.Pointer[time.Time]
	cancel  context.CancelFunc
	// start begins the renewing shortly before that is due. Most calls are over by then.
	start   *time.Timer
	running sync.WaitGroup
}

func (j *job) keepLease(ctx context.Context) *leaseKeeper {
	began := j.began
	k := &leaseKeeper{job: j, key: j.row.Key, deadline: began.Add(j.op.rules.Timeout)}
	k.askedAt.Store(&began)
	ctx, k.cancel = context.WithCancel(context.WithoutCancel(ctx))
	k.running.Add(1)
	k.start = time.AfterFunc(time.Until(began.Add(j.op.rules.Lease/4)), func() {
		defer k.running.Done()
		wait.Renew(ctx, began, j.op.rules.Lease/3, func(limited context.Context) error {
			if j.inHook.Load() { // a renewal would only wait for the hook's lock
				return errInHook
			}
			err := k.renew(limited)
			if err != nil && ctx.Err() == nil {
				j.op.s.log.WarnContext(ctx, "cannot renew an operation's lease", "operation", j.op.name, "key", k.key, "error", err)
			}
			return err
		})
	})
	return k
}

var errInHook = errors.New("the hook has the row")

func (k *leaseKeeper) renew(ctx context.Context) error {
	o, held, asked := k.job.op, true, time.Now()
	_, err := k.job.update(ctx, oncestore.Update{Key: k.key, Apply: func(r *row) bool {
		if held = r.Token == k.job.token; held {
			o.rules.Renew(r, time.Since(k.deadline) > o.rules.Allowance)
		}
		return held
	}}, withoutHook)
	if !held {
		k.askedAt.Store(&time.Time{})
		k.cancel()
	} else if err == nil {
		k.askedAt.Store(&asked)
	}
	return err
}

// end is the earliest time at which the lease can run out.
func (k *leaseKeeper) end() time.Time { return k.askedAt.Load().Add(k.job.op.rules.Lease) }

func (k *leaseKeeper) stop() {
	if k.cancel(); !k.start.Stop() {
		k.running.Wait()
	}
}

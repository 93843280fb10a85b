package once

import (
	"context"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/store/history"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// Cancel calls the operation off in tx, and reports true only if no call for key was made and, once tx commits,
// none will be. It may come before the key's [Operation.Submit] or [Operation.Do], and it may be repeated.
//
// A cancelled operation has failed for good, with an error that matches [ErrCancelled], and nobody can reopen it.
// A worker tells [Spec.OnResult] of that, as soon as the key has been submitted too.
//
// After false nothing has changed, and the operation goes on to its result. That is also the answer if a call
// may have been made before the retention, or in history that a restore lost.
// Until a failover is known to have lost nothing, it returns an [*UnresolvedError]. After an error, roll tx back.
func (o *Operation[In, Out]) Cancel(ctx context.Context, tx outbox.Tx, key Key) (cancelled bool, err error) {
	if err := o.op.checkKey(key); err != nil {
		return false, err
	}
	if tx == nil {
		return false, o.op.wrap(string(key), errNilTx)
	}
	return o.op.cancel(ctx, tx, string(key))
}

func (o *op) cancel(ctx context.Context, tx pgtx.Execer, key string) (bool, error) {
	var c oncestore.Cancellation
	in := o.intentFor(ctx, key)
	try := func(ctx context.Context) (err error) {
		c, err = o.s.db.Cancel(ctx, tx, in, o.s.gate.incarnation())
		return err
	}
	err := o.s.inCallersTx(ctx, tx, try)
	if errors.Is(err, history.ErrChanged) {
		if err = o.s.gate.checkAside(ctx); err == nil {
			err = o.s.inCallersTx(ctx, tx, try)
		}
	}
	switch {
	case err != nil:
		return false, o.wrap(key, err)
	case c == oncestore.Undecided:
		return false, retry.After(&UnresolvedError{Operation: o.name, Key: Key(key), State: Received, RetryAfter: time.Second}, time.Second)
	case c == oncestore.CancelledNow:
		task.NoteWrite(ctx, o.name, key)
		o.s.changed(Change{Operation: o.name, From: Received, To: PermanentFailed, Actor: string(oncestore.Caller), Cause: oncestore.CauseCancelled})
	}
	return c != oncestore.NotCancelled, nil
}

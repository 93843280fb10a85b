package once

import (
	"context"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/outbox"
)

// Cancel calls the operation off in tx, and reports true only if no call for key was made and, once tx commits,
// none will be. It may come before the key's [Operation.Submit] or [Operation.Do], and it may be repeated.
//
// A cancelled operation has failed for good, with an error that matches [ErrCancelled], and nobody can reopen it.
// A worker tells [Spec.OnResult] of that, as soon as the key has been submitted too.
//
// After false nothing has changed, and the operation goes on to its result. That is also the answer if a call
// may have been made before the retention, or in history that a restore lost. After an error, roll tx back.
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
	err := o.s.inCallersTx(ctx, tx, func(ctx context.Context) (err error) {
		c, err = o.s.db.Cancel(ctx, tx, in)
		return err
	})
	if err != nil {
		return false, o.wrap(key, err)
	}
	if c == oncestore.CancelledNow {
		task.NoteWrite(ctx, o.name, key)
		o.s.changed(Change{Operation: o.name, From: Received, To: PermanentFailed, Actor: string(oncestore.Caller), Cause: oncestore.CauseCancelled})
	}
	return c != oncestore.NotCancelled, nil
}

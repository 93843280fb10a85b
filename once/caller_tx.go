package once

import (
	"context"
	"errors"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
	"github.com/postroom/postroom/retry"
)

// submit records in in a caller's transaction.
func (o *op) submit(ctx context.Context, tx pgtx.Execer, in oncestore.Intent) error {
	var refused, newConflict bool
	err := o.s.inCallersTx(ctx, tx, func(ctx context.Context) error {
		added, err := o.s.db.Submit(ctx, tx, in)
		if added {
			task.NoteWrite(ctx, o.name, in.Key)
		}
		if errors.Is(err, oncestore.ErrOtherInput) {
			newConflict, err = o.s.db.RecordRefused(ctx, tx, in)
			refused = err == nil
		}
		return err
	})
	switch {
	case refused:
		return o.conflict(ctx, in, newConflict)
	case err != nil:
		return o.wrap(in.Key, err)
	}
	return nil
}

// webhook records the target's answer in a caller's transaction, and runs the hook there.
func (o *op) webhook(ctx context.Context, tx pgtx.Tx, key string, re decide.Reply) error {
	if re.Finding == decide.Unstorable {
		return retry.Permanent(o.wrap(key, re.Err))
	}
	var (
		r       *row
		applied bool
	)
	update := oncestore.Update{Name: o.name, Key: key, Hook: o.hook, Apply: func(r *row) bool {
		if applied = o.rules.AfterWebhook(r, re); r.JustFinished() {
			task.NoteWrite(ctx, o.name, key)
		}
		return applied
	}}
	err := o.s.inCallersTx(ctx, tx, func(ctx context.Context) (err error) {
		r, err = o.s.db.UpdateIn(ctx, tx, update)
		return err
	})
	switch {
	case err != nil:
		return o.wrap(key, err)
	case !applied:
		return o.unresolved(r)
	}
	o.s.announce(ctx, r)
	return nil
}

// inCallersTx runs our statements in a caller's transaction. A handler, a hook or local work may have left the
// connection's role by then. Any other caller has chosen its transaction's role, which then needs the privileges.
func (s *Store) inCallersTx(ctx context.Context, tx pgtx.Execer, fn func(context.Context) error) error {
	if !holdsConnection(ctx) {
		return fn(ctx)
	}
	return pgtx.Borrow(ctx, tx, s.schema, "operation", fn)
}

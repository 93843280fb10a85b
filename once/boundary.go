package once

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
)

// guarded runs users' code that returns a value and no error.
func guarded[T any](name string, fn func() T) (v T, err error) {
	err = guard.Call(name, func() error {
		v = fn()
		return nil
	})
	return v, err
}

// lend runs fn, which may run a hook, in a durable transaction on the application's pool.
// What the hook sets reaches neither the commit nor the connection's next user.
func (s *Store) lend(ctx context.Context, timeout time.Duration, fn func(context.Context, *sqlx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return pgtx.Run(ctx, s.db, func(tx *sqlx.Tx) error {
		session, err := pgtx.Save(ctx, pgtx.FromSQLTx(tx))
		if err != nil {
			return err
		}
		settings := pgtx.Settings{Idle: timeout, LockWait: timeout, Durable: true}
		if err := settings.Apply(ctx, tx); err != nil {
			return err
		}
		if err := fn(ctx, tx); err != nil {
			return err
		}
		settings.Also = session.RestoreSQL()
		return settings.Apply(ctx, tx)
	})
}

// borrow runs our statements in a caller's transaction. A handler, a hook or local work may have left the
// connection's role by then. Any other caller has chosen its transaction's role, which then needs the privileges.
func (s *Store) borrow(ctx context.Context, tx pgtx.Execer, fn func(context.Context) error) error {
	if !holdsConnection(ctx) {
		return fn(ctx)
	}
	return pgtx.Borrow(ctx, tx, s.schema, "operation", fn)
}

// A hookRunner runs an operation's hook in tx, after the row has been saved there.
type hookRunner func(context.Context, *sqlx.Tx, *row) error

func (o *op) hookLast(ctx context.Context, tx *sqlx.Tx, r *row) error {
	return guard.Call("OnResult", func() error { return o.hook(ctx, tx, r) })
}

// hookAmid runs the hook in a transaction with which its caller goes on.
func (o *op) hookAmid(ctx context.Context, tx *sqlx.Tx, r *row) error {
	session, err := pgtx.Save(ctx, pgtx.FromSQLTx(tx))
	if err != nil {
		return err
	}
	return cmp.Or(o.hookLast(ctx, tx, r), session.RestoreLocal(ctx, tx))
}

// guardedHandler drops a record on which the application's log handler fails.
type guardedHandler struct{ slog.Handler }

func (h guardedHandler) Handle(ctx context.Context, r slog.Record) error {
	return guard.Call("the log handler", func() error { return h.Handler.Handle(ctx, r) })
}

package pgxtx

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A loan is one call of users' code with a transaction.
type loan struct {
	tx   *tx
	over atomic.Bool
	// These are guarded by the transaction's turn.
	savepoints int
	// objects is a transaction of pgx's own, without which there are no pgx.LargeObjects. It may be nil.
	objects pgx.Tx
}

func (t *tx) Lend(fn func(any) error) (err error) {
	if err := t.hold(t.ctx, t.prepareLoan); err != nil {
		return err
	}
	l := &loan{tx: t}
	defer func() { err = cmp.Or(l.takeBack(), err) }()
	return fn(&lent{loan: l})
}

func (t *tx) prepareLoan(ctx context.Context) error {
	if err := t.sendBegin(ctx); err != nil || t.deallocated || !t.db.pooled.Load() {
		return err
	}
	// The server's connection is ours for this transaction, so within it both sides can start afresh.
	if err := t.sendReset(ctx); err != nil {
		return cmp.Or(t.reset.takeFailure(), err)
	}
	t.deallocated, t.reset.firsts = true, nil
	return t.conn.DeallocateAll(ctx)
}

// takeBack returns an error only if the reset before the loan failed.
func (l *loan) takeBack() (reset error) {
	t := l.tx
	l.over.Store(true)
	// A failure here leaves the transaction aborted or the connection closed, which the next statement reports.
	_ = t.hold(t.ctx, func(ctx context.Context) error {
		t.closeLeftOpen()
		_ = t.sendReset(ctx)
		reset = t.reset.takeFailure()
		if l.objects != nil {
			_ = l.objects.Commit(ctx)
		}
		t.exposed.Store(false)
		if t.outdated { // as after any lost connection, the work is then run again at no cost
			return t.conn.Close(ctx)
		}
		return nil
	})
	return reset
}

func (t *tx) closeLeftOpen() {
	if closeOpen := t.closeOpen; closeOpen != nil {
		t.closeOpen = nil
		closeOpen()
	}
}

var errBusy = errors.New("the transaction is in use by another call; it is not safe for concurrent use")

// use calls fn, which uses the connection for users' code. It does not wait, as the caller may be a callback of the call that it would wait for.
func (l *loan) use(ctx context.Context, fn func() error) error {
	t := l.tx
	if l.closed() {
		return l.closedError()
	} else if !t.tryTurn() {
		return errBusy
	}
	defer t.turn.Release()
	if l.closed() {
		return l.closedError()
	}
	err := fn()
	if !t.conn.PgConn().IsBusy() {
		t.closeOpen = nil
	}
	if err != nil && !t.outdated {
		t.outdated = t.db.outdated(err)
	}
	return t.explain(ctx, err)
}

func (l *loan) closed() bool { return l.over.Load() || l.tx.ended.Load() || l.tx.ctx.Err() != nil }

// closedError also says if the transaction's time ran out.
func (l *loan) closedError() error {
	if l.tx.ctx.Err() != nil && !l.over.Load() {
		return fmt.Errorf("%w: %w", pgx.ErrTxClosed, context.Cause(l.tx.ctx))
	}
	return pgx.ErrTxClosed
}

// opened must be called within use. If something is open already, this was refused.
func (l *loan) opened(closeIt func()) {
	if l.tx.closeOpen == nil {
		l.tx.closeOpen = closeIt
	}
}

// conn returns nil once the connection may be someone else's.
func (l *loan) conn() *pgx.Conn {
	if l.over.Load() {
		return nil
	}
	if l.tx.exposed.Store(true); l.closed() {
		return nil
	}
	return l.tx.conn
}

// A lent is the pgx.Tx that users' code gets, or a savepoint in it.
type lent struct {
	pgx.Tx // nil, so that a method which a later pgx adds does not stop programs from compiling
	loan   *loan
	// savepoint is empty for the transaction itself.
	savepoint string
	released  atomic.Bool
}

func (t *lent) use(ctx context.Context, fn func(*pgx.Conn) error) error {
	return t.hold(ctx, func(owner *tx) error {
		if err := owner.sendReset(ctx); err != nil {
			return err
		}
		return fn(owner.conn)
	})
}

// hold is use, but leaves a reset that is due to fn.
func (t *lent) hold(ctx context.Context, fn func(*tx) error) error {
	if t.released.Load() {
		return pgx.ErrTxClosed
	}
	return t.loan.use(ctx, func() error { return fn(t.loan.tx) })
}

// ExecContext is for Postroom's own statements during the loan.
func (t *lent) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	owner := t.loan.tx
	if err := t.use(ctx, func(*pgx.Conn) error { owner.closeLeftOpen(); return nil }); err != nil {
		return nil, err
	}
	return owner.ExecContext(ctx, query, args...)
}

func (t *lent) Begin(ctx context.Context) (pgx.Tx, error) {
	nested := &lent{loan: t.loan}
	if err := t.use(ctx, func(conn *pgx.Conn) error {
		t.loan.savepoints++
		nested.savepoint = fmt.Sprint("sp_", t.loan.savepoints)
		_, err := conn.Exec(ctx, "SAVEPOINT "+nested.savepoint)
		return err
	}); err != nil {
		return nil, err
	}
	return nested, nil
}

var errNotYours = errors.New("this transaction is Postroom's to commit, so it was rolled back; only return")

func (t *lent) Commit(ctx context.Context) error {
	if t.savepoint != "" {
		return t.leave(ctx, "RELEASE SAVEPOINT ")
	} else if err := t.Rollback(ctx); err != nil {
		return err
	}
	return errNotYours
}

func (t *lent) Rollback(ctx context.Context) error {
	if t.savepoint != "" {
		return t.leave(ctx, "ROLLBACK TO SAVEPOINT ")
	} else if t.loan.closed() {
		return pgx.ErrTxClosed
	}
	return t.loan.tx.Rollback()
}

func (t *lent) leave(ctx context.Context, how string) error {
	_, err := t.Exec(ctx, how+t.savepoint)
	t.released.Store(true)
	return err
}

func (t *lent) Exec(ctx context.Context, query string, args ...any) (tag pgconn.CommandTag, err error) {
	query = forTenant(ctx, query)
	err = t.hold(ctx, func(owner *tx) error {
		results, err := owner.afterReset(ctx, query, args)
		if results != nil {
			tag, err = results.ResultReader().Close()
			return cmp.Or(err, results.Close())
		} else if err == nil {
			tag, err = owner.conn.Exec(ctx, query, args...)
		}
		return err
	})
	return tag, err
}

func (t *lent) Prepare(ctx context.Context, name, query string) (sd *pgconn.StatementDescription, err error) {
	err = t.use(ctx, func(conn *pgx.Conn) (err error) {
		sd, err = conn.Prepare(ctx, name, query)
		return err
	})
	return sd, err
}

func (t *lent) Query(ctx context.Context, query string, args ...any) (pgx.Rows, error) {
	var rows pgx.Rows
	query = forTenant(ctx, query)
	err := t.hold(ctx, func(owner *tx) error {
		results, err := owner.afterReset(ctx, query, args)
		if results != nil {
			rows = firstRows{pgx.RowsFromResultReader(owner.conn.TypeMap(), results.ResultReader()), results}
		} else if err == nil {
			rows, err = owner.conn.Query(ctx, query, args...) //nolint:sqlclosecheck // the caller closes them, or else takeBack
		}
		if err == nil {
			t.loan.opened(rows.Close)
		}
		return err
	})
	return t.loan.rows(ctx, rows, err)
}

func (t *lent) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	rows, _ := t.Query(ctx, query, args...) // Scan closes them, and returns their error
	return lentRow{rows}
}

func (t *lent) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	var results pgx.BatchResults
	b = batchForTenant(ctx, b)
	if err := t.use(ctx, func(conn *pgx.Conn) error {
		results = conn.SendBatch(ctx, b)
		t.loan.opened(func() { _ = results.Close() })
		return nil
	}); err != nil {
		return pgx.FailedBatchResults(b, err)
	}
	return &lentBatch{results, t.loan, ctx}
}

func (t *lent) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (n int64, err error) {
	guarded := &guardedSource{source: source}
	err = t.use(ctx, func(conn *pgx.Conn) (err error) {
		if err = guarded.describe(ctx, conn, table, columns); err != nil {
			return err
		}
		n, err = conn.CopyFrom(ctx, table, columns, guarded)
		return err
	})
	if err != nil && guarded.err != nil {
		err = guarded.err // pgx has only its text, as the server's "statement cancelled"
	}
	return n, err
}

func (t *lent) Conn() *pgx.Conn {
	_ = t.use(t.loan.tx.ctx, func(*pgx.Conn) error { return nil }) // for the reset; if that fails, so does every statement
	return t.loan.conn()
}

// LargeObjects returns the zero value if the transaction cannot be used.
func (t *lent) LargeObjects() (objects pgx.LargeObjects) {
	l := t.loan
	_ = t.use(l.tx.ctx, func(conn *pgx.Conn) (err error) {
		if l.objects == nil {
			l.tx.exposed.Store(true)
			// With empty statements pgx neither begins nor commits anything.
			if l.objects, err = conn.BeginTx(l.tx.ctx, pgx.TxOptions{BeginQuery: ";", CommitQuery: ";"}); err != nil {
				return err
			}
		}
		objects = l.objects.LargeObjects()
		return nil
	})
	return objects
}

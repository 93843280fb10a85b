package pgxtx

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
)

// A tx is a transaction on a connection of the pool.
//
// Invariant: the connection goes back to the pool only if nothing can use it any more. Otherwise it is closed.
type tx struct {
	db     *db
	ctx    context.Context //nolint:containedctx // a transaction is a lifetime
	held   *pgxpool.Conn
	conn   *pgx.Conn
	folded bool
	// unwatch stops the watch on ctx.
	unwatch func() bool
	ended   atomic.Bool
	// exposed is set while users' code has the connection itself.
	exposed atomic.Bool

	// turn is held by whoever uses the connection, and guards what follows.
	turn wait.Slots
	// begin is the statement BEGIN, until it has been sent.
	begin string
	// closeOpen closes the rows or the batch that users' code has open. It is nil if there is none.
	closeOpen func()
	// outdated is set if what pgx has prepared on the connection does not hold.
	outdated bool
	// deallocated is set once pgx and the server agree on what is prepared.
	deallocated bool
	reset       lateReset
}

func newTx(ctx context.Context, d *db, held *pgxpool.Conn, begin string) *tx {
	t := &tx{db: d, ctx: ctx, held: held, conn: held.Conn(), turn: wait.NewSlots(1), begin: begin}
	t.unwatch = context.AfterFunc(ctx, func() { _ = t.end() })
	return t
}

func (t *tx) tryTurn() bool {
	select {
	case t.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// run calls fn, which uses the connection for Postroom.
func (t *tx) run(ctx context.Context, fn func(context.Context) error) error {
	return t.hold(ctx, func(ctx context.Context) error {
		if err := t.sendReset(ctx); err != nil {
			return err
		}
		return fn(ctx)
	})
}

// hold is run, but leaves a reset that is due to fn.
func (t *tx) hold(ctx context.Context, fn func(context.Context) error) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	if !t.tryTurn() && !t.turn.Take(ctx) {
		return ctx.Err()
	}
	defer t.turn.Release()
	if err := t.ctx.Err(); err != nil {
		return err
	} else if t.ended.Load() {
		return sql.ErrTxDone
	}
	return t.explain(ctx, fn(ctx))
}

// explain marks a lost connection as database/sql does, so that package retry classifies both alike.
func (t *tx) explain(ctx context.Context, err error) error {
	switch {
	case err == nil || !t.conn.IsClosed() || ctx.Err() != nil:
		return err
	case t.ctx.Err() != nil:
		return fmt.Errorf("%w: %w", t.ctx.Err(), err)
	}
	return fmt.Errorf("%w: %w", driver.ErrBadConn, err)
}

// takeBegin returns what must come before the next statement.
func (t *tx) takeBegin() (begin string) {
	begin, t.begin = t.begin, ""
	return begin
}

func (t *tx) sendBegin(ctx context.Context) (err error) {
	if begin := t.takeBegin(); begin != "" {
		_, err = t.conn.Exec(ctx, begin)
	}
	return err
}

func (t *tx) ExecContext(ctx context.Context, query string, args ...any) (res sql.Result, err error) {
	err = t.run(ctx, func(ctx context.Context) (err error) {
		if t.putOff(pgtx.ResetOf(ctx)) {
			res = driver.ResultNoRows
		} else if err = t.sendBegin(ctx); err == nil {
			res, err = exec(ctx, t.conn, t.db.mode, query, args)
		}
		return err
	})
	return res, err
}

func (t *tx) Query(ctx context.Context, query string, args ...any) (pgtx.Rows, error) {
	var rows *result
	err := t.run(ctx, func(ctx context.Context) (err error) {
		if len(args) == 0 {
			rows, err = readText(ctx, t.conn.PgConn(), t.takeBegin()+query)
		} else if err = t.sendBegin(ctx); err == nil {
			rows, err = read(ctx, t.conn, t.db.mode, query, args)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func (t *tx) QueryRow(ctx context.Context, query string, args ...any) pgtx.Row {
	rows, err := t.Query(ctx, query, args...)
	return firstRow{rows, err}
}

func (t *tx) Folded() bool { return t.folded }

func (t *tx) Commit(ctx context.Context) error { return t.commit(ctx, "COMMIT") }

func (t *tx) CommitAfter(ctx context.Context, stmt string) error {
	return t.commit(ctx, stmt+";COMMIT")
}

func (t *tx) commit(ctx context.Context, stmts string) error {
	defer func() { _ = t.Rollback() }()
	return t.run(ctx, func(ctx context.Context) error {
		t.closeFirsts(ctx)
		tag, err := t.conn.Exec(ctx, t.takeBegin()+stmts)
		if err == nil && tag.String() == "ROLLBACK" {
			return pgx.ErrTxCommitRollback
		}
		return err
	})
}

func (t *tx) CommitAndBegin(ctx context.Context, stmt, query string) (begun *pgtx.Begun, err error) {
	defer func() { _ = t.Rollback() }()
	err = t.run(ctx, func(ctx context.Context) error {
		t.closeFirsts(ctx)
		results, err := t.conn.PgConn().Exec(ctx, t.takeBegin()+stmt+";COMMIT;"+beginSQL[sql.LevelReadCommitted]+query).ReadAll()
		if !slices.ContainsFunc(results, func(r *pgconn.Result) bool { return r.CommandTag.String() == "COMMIT" }) {
			return cmp.Or(err, pgx.ErrTxCommitRollback)
		}
		if rows := results[len(results)-1].Rows; err == nil && len(rows) == 1 && !t.ended.Swap(true) {
			begun = t.passOn(string(rows[0][0]))
		}
		return nil
	})
	return begun, err
}

// passOn gives the connection of t, which has ended, to the transaction that has begun on it.
func (t *tx) passOn(answer string) *pgtx.Begun {
	d, held, deallocated := t.db, t.held, t.deallocated
	return &pgtx.Begun{Answer: answer, Resume: func(ctx context.Context) (pgtx.Tx, error) {
		next := newTx(ctx, d, held, "")
		next.folded, next.deallocated = true, deallocated // a pooler has had no chance to change the server's connection
		return next, nil
	}}
}

func (t *tx) Rollback() error {
	t.unwatch()
	return t.end()
}

// end undoes what is not committed, and gives up the connection. It does not wait for whoever is using that.
func (t *tx) end() (err error) {
	if t.ended.Swap(true) {
		return sql.ErrTxDone
	}
	if !t.tryTurn() {
		t.sever()
		return nil
	}
	defer t.turn.Release()
	if t.exposed.Load() || t.conn.PgConn().IsBusy() {
		t.sever()
		return nil
	}
	if !t.conn.IsClosed() && t.conn.PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), cleanUpTimeout)
		defer cancel()
		t.closeFirsts(ctx)
		_, err = t.conn.Exec(ctx, "ROLLBACK")
	}
	if t.conn.IsClosed() {
		t.held.Hijack() // or it keeps its place in the pool for as long as pgx waits for a silent server
	} else {
		t.held.Release()
	}
	return err
}

const (
	// cancelWait is how long a request to cancel may delay the closing of its connection.
	cancelWait = time.Second
	// cancelTimeout is long, since PgBouncer 1.18 crashes when a client hangs up on a cancellation.
	cancelTimeout = 30 * time.Second
)

// sever closes a connection that another goroutine may be using. The server would notice only after the running
// statement, so that is cancelled. A pooler passes that on only while the connection is open.
func (t *tx) sever() {
	conn, sent := t.held.Hijack().PgConn(), make(chan struct{})
	go func() {
		defer close(sent)
		ctx, cancel := context.WithTimeout(context.Background(), cancelTimeout)
		defer cancel()
		_ = conn.CancelRequest(ctx)
	}()
	select {
	case <-sent:
	case <-time.After(cancelWait):
	}
	_ = conn.Conn().Close()
}

// Borrow adapts a transaction that someone else began, and will end.
func Borrow(t pgx.Tx) pgtx.Tx {
	if t == nil {
		return nil
	}
	return borrowed{t}
}

type borrowed struct{ pgx.Tx }

// borrowedMode needs no cache, which the connection may lack.
const borrowedMode = pgx.QueryExecModeDescribeExec

func (b borrowed) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return exec(ctx, b.Tx, borrowedMode, query, args)
}

func (b borrowed) Query(ctx context.Context, query string, args ...any) (pgtx.Rows, error) {
	rows, err := read(ctx, b.Tx, borrowedMode, query, args)
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func (b borrowed) QueryRow(ctx context.Context, query string, args ...any) pgtx.Row {
	rows, err := b.Query(ctx, query, args...)
	return firstRow{rows, err}
}

func (b borrowed) Lend(fn func(any) error) error           { return fn(b.Tx) }
func (borrowed) Folded() bool                              { return false }
func (borrowed) Commit(context.Context) error              { return errors.ErrUnsupported }
func (borrowed) CommitAfter(context.Context, string) error { return errors.ErrUnsupported }
func (borrowed) Rollback() error                           { return errors.ErrUnsupported }

func (borrowed) CommitAndBegin(context.Context, string, string) (*pgtx.Begun, error) {
	return nil, errors.ErrUnsupported
}

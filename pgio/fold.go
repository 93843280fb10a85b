package pgio

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A foldedTx is a transaction that lib/pq does not know of, since BEGIN and COMMIT travel with other
// statements. The inbox asks for one; see [pgtx.Fold]. If its COMMIT travels with a BEGIN, it goes on as that transaction.
//
// Invariant: no statement is sent outside a transaction, unless one of them ends it.
type foldedTx struct {
	conn *conn
	ctx  context.Context //nolint:containedctx // a transaction is a lifetime
	fold *pgtx.Fold
	// begun is the rows of the message with the first BEGIN. Until they are closed lib/pq watches for cancel,
	// and then cancels whatever runs, just as for a transaction of its own.
	begun  driver.Rows
	cancel func()
	// unwatch keeps the end of ctx from calling cancel.
	unwatch func() bool
	// failure is that message's error. BEGIN may not have run, so nothing may follow.
	failure error
}

// beginFolded takes up the transaction that began with the last COMMIT, if there is one.
func (c *conn) beginFolded(ctx context.Context, fold *pgtx.Fold) *foldedTx {
	if c.folded == nil {
		c.folded = &foldedTx{conn: c}
	} else {
		c.reused.nextTransaction()
	}
	t := c.folded
	if t.ctx, t.fold = ctx, fold; t.begun != nil {
		t.unwatch = context.AfterFunc(ctx, t.cancel)
	}
	return t
}

const beginSQL = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;"

// ready must come before each statement. A nil t is any other transaction, or none.
func (t *foldedTx) ready() error {
	if t == nil {
		return nil
	} else if t.failure != nil {
		return fmt.Errorf("pgio: the transaction's first statement failed: %w", t.failure)
	} else if t.begun != nil {
		return nil
	}
	rows, err := t.beginWith("")
	if err != nil {
		return err
	}
	return rows.Close()
}

// canBeginWith reports whether BEGIN is still to be sent, and can share a message with a query.
func (t *foldedTx) canBeginWith(ctx context.Context, args []driver.NamedValue) bool {
	return t != nil && t.begun == nil && t.failure == nil && len(args) == 0 && ctx.Done() == t.ctx.Done()
}

func (t *foldedTx) beginWith(query string) (driver.Rows, error) {
	t.conn.socket.serve(t.ctx)
	watched, cancel := context.WithCancel(context.Background())
	t.cancel, t.unwatch = cancel, context.AfterFunc(t.ctx, cancel)
	rows, err := t.conn.pqConn.QueryContext(watched, beginSQL+query, nil)
	if t.failure = err; err != nil {
		return nil, err
	}
	t.begun, t.conn.reused.open = rows, true
	return keptRows{rows}, nil
}

// watch returns the context to give lib/pq for a statement, and a function for the statement's end.
// Using the transaction's watch spares a goroutine.
func (t *foldedTx) watch(ctx context.Context) (context.Context, func() bool) {
	if t == nil {
		return ctx, func() bool { return true }
	}
	return context.Background(), context.AfterFunc(ctx, t.cancel)
}

// keptRows are read to their end when they are closed, and stay open. They must be one result.
type keptRows struct{ driver.Rows }

func (r keptRows) Close() error {
	for row := make([]driver.Value, len(r.Columns())); ; {
		if err := r.Next(row); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// finish sends what ends the transaction.
func (t *foldedTx) finish(stmt string) error {
	t.conn.socket.serve(t.ctx)
	t.conn.reused.close()
	_, err := t.conn.pqConn.ExecContext(context.Background(), stmt, nil)
	return err
}

func (t *foldedTx) Commit() error {
	e, err := t.fold.Ending(), t.ready()
	if err == nil && e.Next != "" {
		return t.commitAndBegin(e)
	} else if err == nil {
		// Any statement fails in an aborted transaction, where COMMIT alone would roll back without a word.
		err = t.finish(cmp.Or(e.Last, showSQL) + ";COMMIT")
	}
	if err == nil {
		t.end()
		return nil
	}
	_ = t.Rollback() // if it fails, the connection is dropped
	if state := pq.As(err); e.Last == "" && state != nil && state.Code == "25P02" {
		return pq.ErrInFailedTransaction
	}
	return err
}

// showSQL is the cheapest statement that gives a row.
const showSQL = "SHOW transaction_read_only"

// commitAndBegin has a row follow the COMMIT. lib/pq returns at the first row, so any later error is the next transaction's.
func (t *foldedTx) commitAndBegin(e *pgtx.Ending) error {
	t.conn.socket.serve(t.ctx)
	rows, err := t.conn.pqConn.QueryContext(context.Background(), e.Last+";COMMIT;"+beginSQL+showSQL+";"+e.Next, nil)
	if err == nil {
		if answer, ok := secondResult(rows); ok && t.unwatch() {
			e.Answer = &answer
			return nil
		}
	}
	_ = t.Rollback() // if it fails, the connection is dropped
	return err
}

// secondResult closes rows, which are two results of one text each.
func secondResult(rows driver.Rows) (text string, ok bool) {
	row := make([]driver.Value, 1)
	results, _ := rows.(driver.RowsNextResultSet)
	if results != nil && rows.Next(row) == nil && errors.Is(rows.Next(row), io.EOF) && results.NextResultSet() == nil && rows.Next(row) == nil {
		text, ok = row[0].(string)
	}
	return text, rows.Close() == nil && ok
}

func (t *foldedTx) Rollback() error {
	defer t.end()
	if t.begun == nil && t.failure == nil {
		return nil
	}
	err := t.finish("ROLLBACK")
	if err != nil {
		t.conn.socket.broken.Store(true)
	}
	return err
}

func (t *foldedTx) end() {
	if t.conn.folded = nil; t.unwatch != nil {
		t.unwatch()
	}
	if t.begun != nil {
		_ = t.begun.Close() // they were read to their end, or the connection is bad
	}
}

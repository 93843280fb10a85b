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
// statements. The inbox asks for one; see [pgtx.Fold].
//
// Invariant: no statement is sent outside the transaction, unless one of them ends it.
type foldedTx struct {
	conn *conn
	ctx  context.Context //nolint:containedctx // a transaction is a lifetime
	fold *pgtx.Fold
	// begun is the rows of the message with BEGIN. Until they are closed lib/pq watches ctx, and at its
	// end cancels whatever runs, just as for a transaction of its own.
	begun driver.Rows
	// failure is that message's error. BEGIN may not have run, so nothing may follow.
	failure error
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
	rows, err := t.conn.pqConn.QueryContext(t.ctx, beginSQL+query, nil)
	if t.failure = err; err != nil {
		return nil, err
	}
	t.begun = rows
	return keptRows{rows}, nil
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

func (t *foldedTx) send(stmt string) error {
	t.conn.socket.serve(t.ctx)
	_, err := t.conn.pqConn.ExecContext(context.Background(), stmt, nil)
	return err
}

func (t *foldedTx) Commit() error {
	err := t.ready()
	if err == nil {
		// Any statement fails in an aborted transaction, where COMMIT alone would roll back without a word.
		err = t.send(cmp.Or(t.fold.Last(), "SELECT") + ";COMMIT")
	}
	if err == nil {
		t.end()
		return nil
	}
	_ = t.Rollback() // if it fails, the connection is dropped
	if state := pq.As(err); t.fold.Last() == "" && state != nil && state.Code == "25P02" {
		return pq.ErrInFailedTransaction
	}
	return err
}

func (t *foldedTx) Rollback() error {
	defer t.end()
	if t.begun == nil && t.failure == nil {
		return nil
	}
	err := t.send("ROLLBACK")
	if err != nil {
		t.conn.socket.broken.Store(true)
	}
	return err
}

func (t *foldedTx) end() {
	if t.conn.folded = nil; t.begun != nil {
		_ = t.begun.Close() // they were read to their end, or the connection is bad
	}
}

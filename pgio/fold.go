package pgio

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/lib/pq"
)

// A foldedTx is a transaction that lib/pq does not know of, since BEGIN and COMMIT travel with its
// statements. The inbox asks for one; see [pgtx.BeginFolded].
//
// Invariant: no statement is sent outside the transaction, unless one of them ends it.
type foldedTx struct {
	conn *conn
	ctx  context.Context //nolint:containedctx // a transaction is a lifetime
	// sent means that the server may have begun, and committed that it has certainly committed.
	sent, committed bool
	// refusal is the answer to any further statement.
	refusal error
	// release frees the context of the last query, whose rows may outlive its call.
	release func()
}

const beginSQL = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;"

// within calls do with query as it must be sent, and a context that also ends with the transaction's.
// A query that is not simple needs a message to itself.
func within[T any](ctx context.Context, t *foldedTx, query string, simple bool, do func(context.Context, string) (T, error)) (v T, err error) {
	if t == nil {
		return do(ctx, query)
	} else if t.refusal != nil {
		return v, t.refusal
	}
	ctx, release := t.join(ctx)
	first := !t.sent
	if t.sent = true; first && simple {
		query = beginSQL + query
	} else if first {
		_, err = t.conn.exec(ctx, beginSQL, nil)
	}
	if err == nil {
		v, err = do(ctx, query)
	}
	if err == nil { // so the rows before are closed
		t.release, release = release, t.release
	} else if first { // perhaps before BEGIN ran
		t.refusal = fmt.Errorf("pgio: the transaction's first statement failed: %w", err)
	}
	release()
	return v, err
}

func (t *foldedTx) join(ctx context.Context) (_ context.Context, release func()) {
	switch ctx.Done() {
	case t.ctx.Done():
		return ctx, func() {}
	case nil:
		return t.ctx, func() {}
	}
	joined, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.ctx, cancel)
	return joined, func() {
		stop()
		cancel()
	}
}

// commitAfter sends stmt, which fails in an aborted transaction, where COMMIT alone would roll back without a word.
func (t *foldedTx) commitAfter(ctx context.Context, stmt string) (driver.Result, error) {
	result, err := within(ctx, t, stmt+";COMMIT", true, func(ctx context.Context, query string) (driver.Result, error) {
		return t.conn.exec(ctx, query, nil)
	})
	if t.committed = t.committed || err == nil; t.committed {
		t.refusal = sql.ErrTxDone
	}
	return result, err
}

func (t *foldedTx) Commit() (err error) {
	if !t.committed {
		_, err = t.commitAfter(t.ctx, "SELECT")
	}
	_ = t.Rollback() // if it fails, the connection is dropped
	if state := pq.As(err); state != nil && state.Code == "25P02" {
		return pq.ErrInFailedTransaction
	}
	return err
}

func (t *foldedTx) Rollback() error {
	t.conn.folded = nil
	defer t.release()
	if !t.sent || t.committed {
		return nil
	}
	t.conn.socket.serve(t.ctx)
	_, err := t.conn.pqConn.ExecContext(context.Background(), "ROLLBACK", nil)
	if err != nil {
		t.conn.socket.broken.Store(true)
	}
	return err
}

package pgxtx

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
)

// A lateReset is a [pgtx.Reset] that waits for the next loan's first statement, so that the two share a round trip.
// That statement must have been prepared after an earlier reset, or the last loan's settings would shape it.
// The transaction's turn guards it.
//
// Invariant: while a reset is due, nothing reaches the server before it. The server skips what follows one that fails.
type lateReset struct {
	due []string
	// failure is the server's refusal. The loan can do nothing after it.
	failure error
	// firsts are the statements with which loans have begun. They last as long as the transaction, so a pooler never sees them.
	firsts map[string]*firstStatement
}

type firstStatement struct {
	uses     int
	prepared *pgconn.StatementDescription
}

const (
	// Preparing a statement and closing it take a round trip each, which few uses would not repay.
	prepareAtUse       = 3
	maxFirstStatements = 4
)

// mayPrepare reports whether a pool's statements may be prepared, and sent past pgx. A tracer would miss them.
func mayPrepare(cfg *pgx.ConnConfig) bool {
	mode := cfg.DefaultQueryExecMode
	return cfg.Tracer == nil && (mode == pgx.QueryExecModeCacheStatement || mode == pgx.QueryExecModeCacheDescribe)
}

// putOff reports whether stmts, which are a reset or nil, may wait. No loan may start in a transaction that is known to have failed.
func (t *tx) putOff(stmts []string) bool {
	if stmts == nil || !t.db.prepares || t.conn.IsClosed() || t.conn.PgConn().TxStatus() != 'T' {
		return false
	}
	t.reset.due = stmts
	return true
}

// sendReset sends a reset that is due by itself.
func (t *tx) sendReset(ctx context.Context) error {
	if t.reset.due == nil {
		return t.reset.failure
	}
	return t.reset.note(t.conn.PgConn().Exec(ctx, strings.Join(t.reset.due, ";")).Close())
}

// note passes on a reset's result. Without an answer from the server it stays due.
func (r *lateReset) note(err error) error {
	if err == nil || sqlstate.Of(err) != "" {
		r.due, r.failure = nil, err
	}
	return err
}

// takeFailure ends a loan's part, and returns the error for [pgtx.Tx.Lend], or nil.
func (r *lateReset) takeFailure() (err error) {
	if r.failure != nil {
		err, r.failure = pgtx.NewResetError(r.failure), nil
	}
	return err
}

// afterReset sends the reset that is due, if any. If a loan's statement could go with it, it returns a reader at
// that statement's result. Otherwise the reader is nil, and the caller sends the statement unless there is an error.
func (t *tx) afterReset(ctx context.Context, query string, args []any) (*pgconn.MultiResultReader, error) {
	first := t.reset.firstOf(query, args)
	var values pgx.ExtendedQueryBuilder
	if first == nil || first.prepared == nil || values.Build(t.conn.TypeMap(), first.prepared, args) != nil {
		err := t.sendReset(ctx)
		if err == nil && first != nil && first.prepared == nil && first.uses >= prepareAtUse {
			// The name is random, since a handler that ends the transaction leaves it on a pooler's connection.
			first.prepared, err = t.conn.PgConn().Prepare(ctx, "postroom_"+rand.Text(), query, nil)
		}
		return nil, err
	}
	var batch pgconn.Batch
	for _, stmt := range t.reset.due {
		batch.ExecParams(stmt, nil, nil, nil, nil)
	}
	batch.ExecPrepared(first.prepared.Name, values.ParamValues, values.ParamFormats, values.ResultFormats)
	results := t.conn.PgConn().ExecBatch(ctx, &batch)
	for range t.reset.due {
		if !results.NextResult() {
			return nil, t.reset.note(cmp.Or(results.Close(), pgx.ErrTxClosed))
		}
	}
	if t.reset.due = nil; !results.NextResult() {
		return nil, cmp.Or(results.Close(), pgx.ErrTxClosed)
	}
	return results, nil
}

// firstOf counts a use of a loan's first statement. It returns nil for any other, and for one that pgx must interpret:
// the name of a prepared statement, or one with options.
func (r *lateReset) firstOf(query string, args []any) *firstStatement {
	if r.due == nil || len(args) == 0 || !strings.Contains(query, "$1") {
		return nil
	}
	switch args[0].(type) {
	case pgx.QueryExecMode, pgx.QueryRewriter, pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
		return nil
	}
	if r.firsts[query] == nil {
		if len(r.firsts) == maxFirstStatements {
			return nil
		} else if r.firsts == nil {
			r.firsts = map[string]*firstStatement{}
		}
		r.firsts[query] = new(firstStatement)
	}
	r.firsts[query].uses++
	return r.firsts[query]
}

// closeFirsts must come before the transaction ends. It works in one that has failed.
func (t *tx) closeFirsts(ctx context.Context) {
	for _, first := range t.reset.firsts {
		if first.prepared != nil {
			_ = t.conn.PgConn().Deallocate(ctx, first.prepared.Name) // it fails only with the connection, and then so does what follows
		}
	}
	t.reset.firsts = nil
}

// firstRows are those of a statement that went with a reset.
type firstRows struct {
	pgx.Rows
	results *pgconn.MultiResultReader
}

func (r firstRows) Next() bool {
	more := r.Rows.Next()
	if !more {
		r.Close()
	}
	return more
}

func (r firstRows) Close() {
	r.Rows.Close()
	_ = r.results.Close() // the rows have the statement's error, and a lost connection shows at its next use
}

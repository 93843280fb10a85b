package pgio

import (
	"context"
	"database/sql/driver"

	"github.com/postroom/postroom/internal/pgtx"
)

// pqConn is all that lib/pq's connection offers to database/sql.
type pqConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

// A conn tells its socket which call it is serving.
type conn struct {
	pqConn
	socket *socket
	folded *foldedTx // the open transaction, if it is of that kind
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if c.folded != nil && len(args) == 0 {
		if committed := pgtx.Last(ctx); committed != nil {
			result, err := c.folded.commitAfter(ctx, query)
			committed.Store(err == nil)
			return result, err
		}
	}
	return within(ctx, c.folded, query, len(args) == 0, func(ctx context.Context, query string) (driver.Result, error) {
		return c.exec(ctx, query, args)
	})
}

func (c *conn) exec(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	c.socket.serve(ctx)
	return c.pqConn.ExecContext(ctx, query, args)
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return within(ctx, c.folded, query, len(args) == 0, func(ctx context.Context, query string) (driver.Rows, error) {
		c.socket.serve(ctx)
		return c.pqConn.QueryContext(ctx, query, args)
	})
}

func (c *conn) Ping(ctx context.Context) error {
	c.socket.serve(ctx)
	return c.pqConn.Ping(ctx)
}

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if pgtx.TakeFold(ctx) {
		c.folded = &foldedTx{conn: c, ctx: ctx, release: func() {}}
		return c.folded, nil
	}
	c.socket.serve(ctx)
	inner, err := c.pqConn.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	return &tx{inner, c.socket, ctx}, nil
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	inner, err := within(ctx, c.folded, query, false, func(ctx context.Context, query string) (driver.Stmt, error) {
		c.socket.serve(ctx)
		return c.pqConn.PrepareContext(ctx, query)
	})
	if full, ok := inner.(pqStmt); ok && err == nil {
		return &stmt{full, c}, nil
	}
	// A COPY outlives the context that prepared it.
	if c.folded != nil {
		c.socket.serve(c.folded.ctx)
	} else {
		c.socket.serve(context.Background())
	}
	return inner, err
}

// IsValid also covers a socket that failed just after a server error, which lib/pq
// overlooks, leaving a connection in the pool that refuses every query.
func (c *conn) IsValid() bool { return !c.socket.broken.Load() && c.pqConn.IsValid() }

func (c *conn) ResetSession(ctx context.Context) error {
	if c.socket.broken.Load() {
		return driver.ErrBadConn
	}
	return c.pqConn.ResetSession(ctx)
}

// A tx ends under the context that began it, not that of its last statement.
type tx struct {
	inner  driver.Tx
	socket *socket
	ctx    context.Context
}

func (t *tx) Commit() error {
	t.socket.serve(t.ctx)
	return t.inner.Commit()
}

func (t *tx) Rollback() error {
	t.socket.serve(t.ctx)
	return t.inner.Rollback()
}

type pqStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type stmt struct {
	pqStmt
	conn *conn
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return within(ctx, s.conn.folded, "", false, func(ctx context.Context, _ string) (driver.Result, error) {
		s.conn.socket.serve(ctx)
		return s.pqStmt.ExecContext(ctx, args)
	})
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return within(ctx, s.conn.folded, "", false, func(ctx context.Context, _ string) (driver.Rows, error) {
		s.conn.socket.serve(ctx)
		return s.pqStmt.QueryContext(ctx, args)
	})
}

// Close is a round trip that has no context of its own.
func (s *stmt) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 4*tick)
	defer cancel()
	s.conn.socket.serve(ctx)
	return s.pqStmt.Close()
}

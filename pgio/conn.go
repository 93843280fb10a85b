package pgio

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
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
	reused reusedStmts
	// reusePause is shared by a connector's connections.
	reusePause *pause
	// expires is zero unless the session began read-only.
	expires time.Time
	// idleSince is when it last went back to its pool.
	idleSince time.Time
}

// readOnlyLife is how long a pool keeps a session that began read-only.
const readOnlyLife = time.Second

// expireIfReadOnly is needed because such a session stays read-only after ALTER DATABASE has
// been undone, and stays with its replica after the address has moved to a primary.
func (c *conn) expireIfReadOnly(ctx context.Context) error {
	rows, err := c.QueryContext(ctx, "SHOW transaction_read_only", nil)
	if err != nil {
		return err
	}
	row := make([]driver.Value, 1)
	if err := errors.Join(rows.Next(row), rows.Close()); err != nil {
		return err
	}
	if row[0] == "on" {
		c.expires = time.Now().Add(readOnlyLife)
	}
	return nil
}

func (c *conn) unusable() bool {
	return c.socket.broken.Load() || !c.expires.IsZero() && time.Now().After(c.expires)
}

// serve comes before each statement.
func (c *conn) serve(ctx context.Context) error {
	if c.reused.first = false; c.reused.reading {
		return errRowsOpen
	}
	err := c.folded.ready()
	c.socket.serve(ctx)
	return err
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	s, err := c.serveReused(ctx, query, args)
	if err != nil {
		return nil, err
	}
	watched, done := c.folded.watch(ctx)
	defer done()
	if s != nil {
		result, err := s.ExecContext(watched, args)
		return result, c.checkReused(s, err)
	}
	result, err := c.pqConn.ExecContext(watched, query, args)
	c.reused.first = err == nil && c.reused.open && pgtx.IsReset(ctx)
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if c.folded.canBeginWith(ctx, args) {
		return c.folded.beginWith(query)
	}
	s, err := c.serveReused(ctx, query, args)
	if err != nil {
		return nil, err
	} else if s != nil {
		return c.queryReused(ctx, s, args)
	}
	return c.pqConn.QueryContext(ctx, query, args)
}

func (c *conn) Ping(ctx context.Context) error {
	c.socket.serve(ctx)
	return c.pqConn.Ping(ctx)
}

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if fold := pgtx.TakeFold(ctx); fold != nil {
		return c.beginFolded(ctx, fold), nil
	}
	c.socket.serve(ctx)
	inner, err := c.pqConn.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	c.reused.open = true
	return &tx{inner, c, ctx}, nil
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if err := c.serve(ctx); err != nil {
		return nil, err
	}
	c.reused.closeBefore(query)
	inner, err := c.pqConn.PrepareContext(ctx, query)
	if full, ok := inner.(pqStmt); ok && err == nil {
		return &stmt{full, c}, nil
	}
	c.socket.serve(context.Background()) // a COPY outlives the context that prepared it
	return inner, err
}

// IsValid also covers a socket that failed just after a server error, which lib/pq
// overlooks, leaving a connection in the pool that refuses every query.
func (c *conn) IsValid() bool {
	c.idleSince = time.Now()
	return !c.unusable() && c.folded == nil && c.pqConn.IsValid()
}

func (c *conn) ResetSession(ctx context.Context) error {
	if silenced := c.socket.silenced.Load(); c.unusable() || silenced != nil && c.idleSince.Before(*silenced) {
		return driver.ErrBadConn
	}
	return c.pqConn.ResetSession(ctx)
}

// A tx ends under the context that began it, not that of its last statement.
type tx struct {
	inner driver.Tx
	conn  *conn
	ctx   context.Context
}

func (t *tx) Commit() error {
	t.conn.socket.serve(t.ctx)
	t.conn.reused.close()
	return t.inner.Commit()
}

func (t *tx) Rollback() error {
	t.conn.socket.serve(t.ctx)
	t.conn.reused.close()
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
	if err := s.conn.serve(ctx); err != nil {
		return nil, err
	}
	return s.pqStmt.ExecContext(ctx, args)
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if err := s.conn.serve(ctx); err != nil {
		return nil, err
	}
	return s.pqStmt.QueryContext(ctx, args)
}

// Close is a round trip that has no context of its own.
func (s *stmt) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 4*tick)
	defer cancel()
	s.conn.socket.serve(ctx)
	return s.pqStmt.Close()
}

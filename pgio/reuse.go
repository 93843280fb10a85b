package pgio

import (
	"context"
	"database/sql/driver"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
)

// reusedStmts are the first statements of handlers that follow one another on the connection: in a shared commit, or in
// transactions that each began with the COMMIT before. Each is prepared once, and then takes one round trip in place of two.
// They are closed before the connection is next idle, so a pooler never gives them to another client.
//
// No later statement of a handler is reused: the server reads literals and infers the types of arguments when it
// prepares, so one message's settings would reach the next. When a handler starts, the settings are always the same.
type reusedStmts struct {
	// open is whether a transaction is, at whose end the statements will be closed.
	open bool
	// first is whether the next statement is a handler's first.
	first bool
	// reading is set while the rows of one are open.
	reading bool
	// transaction counts those that began with a COMMIT.
	transaction int
	// byQuery has nil for a statement that cannot be reused.
	byQuery map[string]*reusedStmt
}

type reusedStmt struct {
	pqStmt
	// transaction is that in which it was prepared.
	transaction int
}

// maxReusedStmts is small because closing each takes a round trip.
const maxReusedStmts = 4

var (
	// The server turns these literals into a time when it prepares.
	clockLiteral = regexp.MustCompile(`(?is)['$].*\b(now|today|tomorrow|yesterday)\b\s*[^(\s]`)
	// Whatever ends a transaction, or drops prepared statements, starts so.
	endingStmt = regexp.MustCompile(`(?i)(^|;|\*/|\n)\s*(commit|end|rollback|abort|prepare|deallocate)\b`)
)

func (r *reusedStmts) nextTransaction() {
	r.transaction++
	r.open, r.first = true, true
}

// serveReused is serve, and returns the prepared statement to run in place of query, or nil.
func (c *conn) serveReused(ctx context.Context, query string, args []driver.NamedValue) (*reusedStmt, error) {
	r := &c.reused
	first := r.first
	if err := c.serve(ctx); err != nil {
		return nil, err
	} else if len(args) == 0 && !pgtx.IsReset(ctx) {
		r.closeBefore(query)
	}
	if !first || len(args) == 0 || r.transaction > 0 && slices.ContainsFunc(args, fitsOldTypeWithLoss) {
		return nil, nil
	}
	if s, known := r.byQuery[query]; known || len(r.byQuery) == maxReusedStmts || c.reusePause.lasts() {
		return s, nil
	}
	if r.byQuery == nil {
		r.byQuery = map[string]*reusedStmt{}
	}
	if r.byQuery[query] = nil; clockLiteral.MatchString(query) {
		return nil, nil
	}
	prepared, err := c.pqConn.PrepareContext(ctx, query)
	if sqlstate.Of(err) == "42P05" { // another client of a pooler has left a statement of that name
		c.giveUpReuse()
	}
	if err != nil {
		return nil, err
	}
	s, ok := prepared.(pqStmt)
	if !ok { // a COPY, which takes no arguments
		return nil, errors.Join(errors.New("pgio: the statement takes no arguments"), prepared.Close())
	}
	r.byQuery[query] = &reusedStmt{s, r.transaction}
	return r.byQuery[query], nil
}

// A column's type can change between two transactions, and a prepared statement keeps the old one for its argument.
// That would drop a time's zone, round a float or turn bytes into their hexadecimal digits, with no error.
func fitsOldTypeWithLoss(arg driver.NamedValue) bool {
	switch arg.Value.(type) {
	case time.Time, float64, []byte:
		return true
	}
	return false
}

var errRowsOpen = errors.New("pgio: the rows of an earlier query are still open on this connection")

// pqRows is all that lib/pq's rows offer to database/sql.
type pqRows interface {
	driver.RowsNextResultSet
	driver.RowsColumnTypeScanType
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypeLength
	driver.RowsColumnTypePrecisionScale
}

// reusedRows keep other statements out, which lib/pq does only for the rows of one that was not prepared.
type reusedRows struct {
	pqRows
	stmts *reusedStmts
}

func (r reusedRows) Close() error {
	r.stmts.reading = false
	return r.pqRows.Close()
}

func (c *conn) queryReused(ctx context.Context, s *reusedStmt, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := s.QueryContext(ctx, args)
	if full, ok := rows.(pqRows); ok && err == nil {
		c.reused.reading = true
		return reusedRows{full, &c.reused}, nil
	}
	return rows, c.checkReused(s, err)
}

// checkReused passes on an error of s. A table may have changed since an earlier transaction prepared s,
// so that the types of its arguments or of its result no longer fit.
func (c *conn) checkReused(s *reusedStmt, err error) error {
	if err == nil || s.transaction == c.reused.transaction {
		return err
	}
	switch state := sqlstate.Of(err); {
	case state == "0A000", strings.HasPrefix(state, "42"), state == "22003", state == "22007", state == "22008", state == "22P02":
		c.giveUpReuse()
	}
	return err
}

// giveUpReuse closes the connection. As after any lost connection, the inbox runs the message again at no cost.
func (c *conn) giveUpReuse() {
	c.reusePause.until.Store(new(time.Now().Add(reusePauseTime)))
	c.socket.broken.Store(true)
	_ = c.socket.Close()
}

// reusePauseTime keeps messages whose own data causes such errors from costing a connection each.
const reusePauseTime = time.Minute

type pause struct{ until atomic.Pointer[time.Time] }

func (p *pause) lasts() bool {
	until := p.until.Load()
	return until != nil && time.Now().Before(*until)
}

// closeBefore is for a handler that is about to end the transaction itself.
func (r *reusedStmts) closeBefore(query string) {
	if len(r.byQuery) > 0 && endingStmt.MatchString(query) {
		r.close()
	}
}

// close must come before the connection is idle, after which a pooler gives the server's connection to another client.
func (r *reusedStmts) close() {
	for _, s := range r.byQuery {
		if s != nil {
			_ = s.Close() // it fails only with the connection, and then so does what follows
		}
	}
	*r = reusedStmts{}
}

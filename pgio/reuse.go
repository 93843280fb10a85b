package pgio

import (
	"context"
	"database/sql/driver"
	"errors"
)

// reusedStmts are the statements that came first after a reset between two handlers of a shared commit. Each is prepared
// once in the transaction. It then takes one round trip in place of two, which pays for the reset's.
//
// No later statement of a handler is reused: the server reads literals and infers the types of arguments when it
// prepares, so one message's settings would reach the next. After a reset, the settings are always the same.
type reusedStmts struct {
	// open is whether a transaction is, at whose end the statements will be closed.
	open       bool
	afterReset bool
	byQuery    map[string]pqStmt
}

// maxReusedStmts is small because closing each takes a round trip.
const maxReusedStmts = 4

// serveReused is serve, and returns the prepared statement to run in place of query, or nil.
func (c *conn) serveReused(ctx context.Context, query string, args []driver.NamedValue) (pqStmt, error) {
	r := &c.reused
	first := r.afterReset
	if err := c.serve(ctx); err != nil || !first || len(args) == 0 {
		return nil, err
	}
	if s := r.byQuery[query]; s != nil || len(r.byQuery) == maxReusedStmts {
		return s, nil
	}
	prepared, err := c.pqConn.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	s, ok := prepared.(pqStmt)
	if !ok { // a COPY, which takes no arguments
		return nil, errors.Join(errors.New("pgio: the statement takes no arguments"), prepared.Close())
	}
	if r.byQuery == nil {
		r.byQuery = map[string]pqStmt{}
	}
	r.byQuery[query] = s
	return s, nil
}

// close must come before the transaction ends, after which a pooler gives the server's connection to another client.
func (r *reusedStmts) close() {
	for _, s := range r.byQuery {
		_ = s.Close() // it fails only with the connection, and then so does what follows
	}
	*r = reusedStmts{}
}

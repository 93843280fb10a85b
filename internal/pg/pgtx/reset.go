package pgtx

import (
	"context"
	"slices"
	"strings"
)

// Cursors take a transaction back from users' code. postroom.inbox_seal_v2 must have sealed it, which keeps
// the [Session] in a cursor. That costs far less than reading it and sending it back.
type Cursors struct {
	// Shared is whether postroom.inbox_open_reset has been called too. All settings are then reset.
	Shared bool
}

const (
	// A tight statement_timeout is lifted first, as it could cancel what follows.
	liftTimeoutSQL = `RESET statement_timeout;`
	resetSQL       = liftTimeoutSQL + `MOVE 1 IN postroom_reset`
	restoreSQL     = liftTimeoutSQL + `SET CONSTRAINTS ALL IMMEDIATE;MOVE ALL IN postroom_session;`
)

// RestoreSQL is the part of [Cursors.Restore] that a transaction needs if only COMMIT follows. It ends in a semicolon.
func (c Cursors) RestoreSQL() string {
	if c.Shared {
		return resetSQL + ";" + restoreSQL
	}
	return restoreSQL
}

// Restore puts the role and the settings back, and applies then, in one round trip.
//
// Deferred triggers and constraints run first, under the role and settings which users' code chose, as they would at a commit.
// So an error from the server is that code's failure, as a commit's would be. It may be [ErrReadOnly].
func (c Cursors) Restore(ctx context.Context, tx Execer, then Settings) error {
	return execWritable(ctx, tx, c.RestoreSQL()+tempLastSQL+then.SQL())
}

// Reset puts a transaction back as it was when postroom.inbox_open_reset was called in it, between two pieces of users'
// code that share it. It takes one round trip, and fails as [Cursors.Restore] does, or if the transaction has ended.
// then is empty, or a semicolon and a statement to run afterwards.
//
// A driver may put it off, and send it with the next statement. [Tx.Lend] then returns its failure as a [*ResetError].
func Reset(ctx context.Context, tx Execer, then string) error {
	return execWritable(context.WithValue(ctx, resetKey{}, then), tx, resetSQL+then)
}

type resetKey struct{}

// IsReset tells a driver that the statement with this context is a [Reset].
func IsReset(ctx context.Context) bool { return ctx.Value(resetKey{}) != nil }

// ResetOf returns the statements of the [Reset] with this context one by one, or nil if it is none.
func ResetOf(ctx context.Context) []string {
	then, isReset := ctx.Value(resetKey{}).(string)
	if !isReset {
		return nil
	}
	stmts := append(strings.Split(resetSQL, ";"), strings.TrimPrefix(then, ";"), writableSQL)
	return slices.DeleteFunc(stmts, func(s string) bool { return s == "" })
}

// A ResetError is the failure of a [Reset] that was put off. It is the doing of the code that had the transaction before.
type ResetError struct {
	// Err is what Reset would have returned.
	Err error
}

// NewResetError takes the server's error.
func NewResetError(err error) *ResetError { return &ResetError{nameReadOnly(err)} }

func (e *ResetError) Error() string { return e.Err.Error() }

// ThenSet returns a statement for [Reset] to run afterwards, which changes a setting for the rest of the transaction.
// The value must be ASCII.
func ThenSet(name, value string) string { return ";SET LOCAL " + name + " = " + Literal(value) }

// ThenSetCustom is [ThenSet] for a name or a value that comes from users.
func ThenSetCustom(name, value string) string {
	return ";SELECT pg_catalog.set_config(" + Literal(name) + "," + Literal(value) + ",true)"
}

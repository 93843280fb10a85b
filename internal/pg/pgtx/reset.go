package pgtx

import "context"

// Reset puts a transaction back as it was when postroom.inbox_open_reset was called in it, between two pieces of users'
// code that share it. It takes one round trip, and fails as [RestoreByCursor] does, or if the transaction has ended.
// then is empty, or a semicolon and a statement to run afterwards.
func Reset(ctx context.Context, tx Execer, then string) error {
	return execWritable(context.WithValue(ctx, resetKey{}, true), tx, `RESET statement_timeout;MOVE 1 IN postroom_reset`+then)
}

type resetKey struct{}

// IsReset tells a driver that the statement with this context is a [Reset].
func IsReset(ctx context.Context) bool { return ctx.Value(resetKey{}) != nil }

// ThenSet returns a statement for [Reset] to run afterwards, which changes a setting for the rest of the transaction.
func ThenSet(name, value string) string { return ";SET LOCAL " + name + " = " + literal(value) }

// ThenSetCustom is [ThenSet] for a name that comes from users.
func ThenSetCustom(name, value string) string {
	return ";SELECT pg_catalog.set_config(" + literal(name) + "," + literal(value) + ",true)"
}

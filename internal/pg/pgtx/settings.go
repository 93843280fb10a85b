package pgtx

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Settings hold until a transaction ends.
type Settings struct {
	// Idle is how long the transaction may wait for its client before the server ends it, so that
	// a frozen process or a silent network keeps no lock for good. It is required.
	Idle time.Duration
	// LockWait bounds the wait for any one lock. Zero keeps the session's setting.
	LockWait time.Duration
	// Durable overrules a session whose commits a crash or a failover could take back.
	// A stricter setting is left alone.
	Durable bool
	// Also is further SET LOCAL statements.
	Also string
}

const durableSQL = `SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') IN ('off', 'local')`

// Apply sets s in one round trip. Unless s is Durable, it takes no snapshot.
func (s Settings) Apply(ctx context.Context, tx Execer) error {
	_, err := tx.ExecContext(ctx, s.SQL())
	return err
}

// SQL returns the statements of [Settings.Apply].
func (s Settings) SQL() string {
	stmt := setLocal("idle_in_transaction_session_timeout", s.Idle) + s.Also
	if s.LockWait != 0 {
		stmt = setLocal("lock_timeout", s.LockWait) + stmt
	}
	if s.Durable {
		stmt += ";" + durableSQL
	}
	return stmt
}

// setLocal never rounds down to 0, which would mean no limit.
func setLocal(name string, d time.Duration) string {
	return fmt.Sprintf("SET LOCAL %s = %d;", name, min(max(d.Milliseconds(), 1), math.MaxInt32))
}

const setLocalSQL = `SELECT pg_catalog.set_config($1, $2, true), CASE WHEN $3::pg_catalog.text <> '' THEN pg_catalog.set_config('role', $3, true) END`

// SetLocal gives a setting a value until tx ends, and takes a role unless that is empty.
func SetLocal(ctx context.Context, tx Execer, setting, value, role string) error {
	_, err := tx.ExecContext(ctx, setLocalSQL, setting, value, role)
	return err
}

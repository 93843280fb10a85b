package relaystore

import (
	"context"
	"fmt"
	"time"

	"github.com/lib/pq"
)

// Notify sends a notification on the term's Channel.
func (t *Term) Notify(ctx context.Context, db Conn, payload string) error {
	return t.exec(ctx, db, noFsync+"NOTIFY "+pq.QuoteIdentifier(t.Channel)+", "+pq.QuoteLiteral(payload))
}

// These have a row if the session then holds the lock of the trigger doorbell. They need no privilege.
const (
	takeLockSQL    = `SELECT WHERE pg_catalog.pg_try_advisory_lock(1886352244, %d)`
	releaseLockSQL = `SELECT WHERE pg_catalog.pg_advisory_unlock_all() IS NULL`
)

// Lock does what [Read.Lock] does, on a session that holds no other lock. It reports whether that has the lock.
func (t *Term) Lock(ctx context.Context, session Conn, action LockAction) (bool, error) {
	stmt := releaseLockSQL
	if action == TakeLock {
		stmt = fmt.Sprintf(takeLockSQL, int32(t.outbox))
	}
	res, err := session.ExecContext(ctx, stmt)
	if err != nil {
		return false, err
	}
	n, err := res.RowsAffected()
	return n > 0, err
}

// KeepSession has the server end a session once it has been idle for d, so that a lock whose holder is cut off
// does not keep writers notifying.
func (t *Term) KeepSession(ctx context.Context, session Conn, d time.Duration) error {
	_, err := session.ExecContext(ctx, fmt.Sprintf(`SET idle_session_timeout = %d`, d.Milliseconds()))
	return err
}

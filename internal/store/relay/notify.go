package relaystore

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lib/pq"
)

// A Table is the OID of an outbox, which names its doorbell.
type Table uint32

// Channel is where transactions that enqueue notify.
func (t Table) Channel() string { return fmt.Sprint("postroom_", uint32(t)) }

func notifyStatement(channel, payload string) string {
	return noFsync + "NOTIFY " + pq.QuoteIdentifier(channel) + ", " + pq.QuoteLiteral(payload)
}

// Notify sends a notification on the term's Channel.
func (t *Term) Notify(ctx context.Context, db Conn, payload string) error {
	return t.exec(ctx, db, notifyStatement(t.Channel, payload))
}

// Notify sends an empty notification.
func Notify(ctx context.Context, db Conn, channel string) error {
	_, err := db.ExecContext(ctx, notifyStatement(channel, ""))
	return err
}

// Listen has a session receive a channel's notifications.
func Listen(ctx context.Context, session Conn, channel string) error {
	_, err := session.ExecContext(ctx, "LISTEN "+pq.QuoteIdentifier(channel))
	return err
}

// Doorbells are changes to a session that serves many outboxes.
type Doorbells struct{ Listen, Unlisten, Lock, Unlock []Table }

const doorbellsSQL = `SELECT ARRAY(SELECT n::oid::bigint FROM unnest(%s::integer[]) n WHERE pg_catalog.pg_try_advisory_lock(1886352244, n)),
	(SELECT count(pg_catalog.pg_advisory_unlock(1886352244, n)) FROM unnest(%s::integer[]) n)`

// Apply makes the changes, and returns those of Lock that it got.
func (d Doorbells) Apply(ctx context.Context, session Conn) (locked []Table, err error) {
	var b strings.Builder
	for _, t := range d.Listen {
		fmt.Fprintf(&b, "LISTEN %s; ", t.Channel())
	}
	for _, t := range d.Unlisten {
		fmt.Fprintf(&b, "UNLISTEN %s; ", t.Channel())
	}
	key := func(t Table) int64 { return int64(int32(t)) }
	fmt.Fprintf(&b, doorbellsSQL, array(d.Lock, key), array(d.Unlock, key))
	var got pq.Int64Array
	err = session.QueryRowContext(ctx, b.String()).Scan(&got, new(int))
	for _, t := range got {
		locked = append(locked, Table(t))
	}
	return locked, err
}

const lockRoomSQL = `SELECT current_setting('max_locks_per_transaction')::bigint * current_setting('max_connections')::bigint / 4
	- (SELECT count(*) FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND classid = 1886352244)`

// LockRoom returns how many more doorbells may be locked. Together they keep to a quarter of the server's table of
// locks, since the application's statements fail when that is full.
func LockRoom(ctx context.Context, db Conn) (room int, err error) {
	err = db.QueryRowContext(ctx, lockRoomSQL).Scan(&room)
	return room, err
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
		stmt = fmt.Sprintf(takeLockSQL, int32(t.Table))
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
func KeepSession(ctx context.Context, session Conn, d time.Duration) error {
	_, err := session.ExecContext(ctx, fmt.Sprintf(`SET idle_session_timeout = %d`, d.Milliseconds()))
	return err
}

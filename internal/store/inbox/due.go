package inboxstore

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A lease passes to another process only once its holder's heartbeat has stopped too. So a handler that
// outlasts the lease can still record its failure, and a dead process's retries are taken up in seconds.
// A message that only other replicas can handle is left to them, unless this one has yet to give back its lease.
const leaseDueSQL = `UPDATE postroom.parked p SET lease = $2, due_at = now() + $3::text::interval
FROM (
	SELECT d.id, coalesce(d.lease <> $2, false) AS abandoned
	FROM postroom.parked d, LATERAL (SELECT ARRAY[d.topic || '/' || d.type, d.topic || '/', '/' || d.type, '/']) AS r (routes)
	WHERE d.consumer = $1 AND d.state IN ('retrying', 'waiting') AND d.due_at <= now() AND d.id <> ALL ($5::text::bigint[])
	  AND NOT EXISTS (SELECT FROM postroom.consumer WHERE name = $1 AND paused_at IS NOT NULL)
	  AND (d.lease IS NULL OR d.lease = $2 OR NOT EXISTS (
		SELECT FROM postroom.inbox_worker w WHERE w.id = d.lease AND w.seen_at > now() - 3 * $3::text::interval))
	  AND (d.lease = $2 OR r.routes && $4::text::text[] OR NOT r.routes && ARRAY(
		SELECT route FROM postroom.inbox_route WHERE consumer = $1 AND seen_at > now() - interval '5 minutes'))
	ORDER BY d.due_at LIMIT $6 FOR UPDATE OF d SKIP LOCKED
) due WHERE p.id = due.id
RETURNING due.abandoned, ` + parkedColumns

// LeaseDue leases up to n messages that are due, other than those that the replica is running. routes are its own.
func (r *Replica) LeaseDue(ctx context.Context, routes []string, running []int64, n int) ([]Parked, error) {
	return transact(ctx, r, func(s step) ([]Parked, error) {
		return rows(s, func(row pgtx.Row) (p Parked, err error) {
			err = row.Scan(append([]any{&p.Abandoned}, p.columns()...)...)
			return p, err
		}, leaseDueSQL, r.cfg.Consumer, r.id, interval(r.cfg.Lease), pgtx.Array(routes), pgtx.Array(running), n)
	})
}

const followersSQL = `SELECT ` + parkedColumns + ` FROM (
	SELECT *, sum(coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0)) OVER (ORDER BY id) AS bytes
	FROM (SELECT * FROM postroom.parked WHERE lane = $1::text::uuid AND id > $2 AND holds ORDER BY id LIMIT $3) next
) p WHERE p.bytes <= $4 ORDER BY p.id`

// Followers returns the messages right behind first, within both bounds. It locks nothing.
func (r *Replica) Followers(ctx context.Context, first *Parked, n, bytes int) ([]Parked, error) {
	return transact(ctx, r, func(s step) ([]Parked, error) {
		return rows(s, scanParked, followersSQL, first.KeyID.String(), first.ID, n, bytes)
	})
}

const releaseSQL = `UPDATE postroom.parked SET lease = NULL, due_at = now() + $3::text::interval WHERE id = $1 AND lease = $2`

// Release gives a leased message back, to be due after wait.
func (r *Replica) Release(ctx context.Context, id int64, wait time.Duration) error {
	return r.exec(ctx, releaseSQL, id, r.id, interval(wait))
}

const wakeResolvedSQL = `UPDATE postroom.parked SET due_at = now() WHERE id IN (
	SELECT p.id FROM postroom.parked p JOIN postroom.operation o ON (o.name, o.key) = (p.operation, p.operation_key)
	WHERE p.consumer = $1 AND p.state = 'waiting' AND p.closed_at IS NULL AND p.lease IS NULL AND p.due_at > now()
	  AND o.state IN ('succeeded', 'permanent_failed')
	LIMIT 1000 FOR UPDATE OF p SKIP LOCKED)`

// WakeResolved makes due the messages whose operations are resolved, and returns how many.
func (r *Replica) WakeResolved(ctx context.Context) (int64, error) {
	return transact(ctx, r, func(s step) (int64, error) { return s.exec(wakeResolvedSQL, r.cfg.Consumer) })
}

const wakeAllSQL = `UPDATE postroom.parked SET due_at = now() WHERE consumer = $1 AND state IN ('retrying', 'waiting') AND lease IS NULL`

// WakeAll makes every retry due. It is for package inboxtest.
func (r *Replica) WakeAll(ctx context.Context) error { return r.exec(ctx, wakeAllSQL, r.cfg.Consumer) }

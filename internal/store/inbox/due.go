package inboxstore

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A DueScope is a topic and type of which some message is due.
type DueScope struct {
	ID          int64
	Topic, Type string
	// From is when the first fell due, in microseconds since 1970.
	From int64
}

// The table's statistics are often from when it was empty, and then invite reading all that is due to find the first.
const dueSettingsSQL = `SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off`

const dueScopesSQL = `SELECT s.id, s.topic, s.type, (extract(epoch FROM d.due_at) * 1000000)::bigint
FROM postroom.consumer c JOIN postroom.inbox_scope s ON s.consumer_id = c.id
LEFT JOIN unnest($2::text::bigint[], $3::text::bigint[]) known (id, micros) ON known.id = s.id, LATERAL (
	SELECT p.due_at FROM postroom.parked p
	WHERE p.scope_id = s.id AND p.consumer = $1 AND p.state IN ('retrying', 'waiting') AND p.due_at <= now()
	  AND p.due_at >= coalesce(postroom.inbox_time(known.micros), now() - NULLIF($4::text, '')::interval, '-infinity')
	ORDER BY p.due_at LIMIT 1) d
WHERE c.name = $1 AND c.paused_at IS NULL ORDER BY d.due_at`

// DueScopes returns the scopes with messages that are due, the longest due first. It looks back so far, which may be
// [Forever], or in the scopes of an earlier result to where that left off. Further back, an open snapshot keeps
// an index entry for each message that has been due.
func (r *Replica) DueScopes(ctx context.Context, earlier []DueScope, back time.Duration) ([]DueScope, error) {
	ids, from := make([]int64, len(earlier)), make([]int64, len(earlier))
	for i, s := range earlier {
		ids[i], from[i] = s.ID, s.From
	}
	return transact(ctx, r, func(s step) ([]DueScope, error) {
		if _, err := s.tx.ExecContext(s.ctx, dueSettingsSQL); err != nil {
			return nil, err
		}
		return rows(s, func(row pgtx.Row) (d DueScope, err error) {
			err = row.Scan(&d.ID, &d.Topic, &d.Type, &d.From)
			return d, err
		}, dueScopesSQL, r.cfg.Consumer, pgtx.Array(ids), pgtx.Array(from), interval(back))
	})
}

// A lease passes to another process only once its holder's heartbeat has stopped too. So a handler that
// outlasts the lease can still record its failure, and a dead process's retries are taken up in seconds.
// A message that only other replicas can handle is left to them, unless this one has yet to give back its lease.
const leaseDueSQL = `UPDATE postroom.parked p SET lease = $2, due_at = now() + $3::text::interval
FROM (
	SELECT d.id, coalesce(d.lease <> $2, false) AS abandoned
	FROM postroom.parked d, LATERAL (SELECT ARRAY[d.topic || '/' || d.type, d.topic || '/', '/' || d.type, '/']) AS r (routes)
	WHERE d.scope_id = $7 AND d.consumer = $1 AND d.state IN ('retrying', 'waiting')
	  AND d.due_at BETWEEN postroom.inbox_time($8) AND now() AND d.id <> ALL ($5::text::bigint[])
	  AND NOT EXISTS (SELECT FROM postroom.consumer WHERE name = $1 AND paused_at IS NOT NULL)
	  AND (d.lease IS NULL OR d.lease = $2 OR NOT EXISTS (
		SELECT FROM postroom.inbox_worker w WHERE w.id = d.lease AND w.seen_at > now() - 3 * $3::text::interval))
	  AND (d.lease = $2 OR r.routes && $4::text::text[] OR NOT r.routes && ARRAY(
		SELECT route FROM postroom.inbox_route WHERE consumer = $1 AND seen_at > now() - interval '5 minutes'))
	ORDER BY d.due_at LIMIT $6 FOR UPDATE OF d SKIP LOCKED
) due WHERE p.id = due.id
RETURNING due.abandoned, ` + parkedColumns

// LeaseDue leases up to n due messages of a scope, other than those that the replica is running. routes are its own.
func (r *Replica) LeaseDue(ctx context.Context, scope DueScope, routes []string, running []int64, n int) ([]Parked, error) {
	return transact(ctx, r, func(s step) ([]Parked, error) {
		if _, err := s.tx.ExecContext(s.ctx, dueSettingsSQL); err != nil {
			return nil, err
		}
		return rows(s, func(row pgtx.Row) (p Parked, err error) {
			err = row.Scan(append([]any{&p.Abandoned}, p.columns()...)...)
			return p, err
		}, leaseDueSQL, r.cfg.Consumer, r.id, interval(r.cfg.Lease), pgtx.Array(routes), pgtx.Array(running), n, scope.ID, scope.From)
	})
}

// Asking for (lane, id) order keeps the planner from walking the primary key.
const followersSQL = `SELECT ` + parkedColumns + ` FROM (
	SELECT *, sum(coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0)) OVER (ORDER BY id) AS bytes
	FROM (SELECT * FROM postroom.parked WHERE lane >= $1::text::uuid AND lane <= $1::text::uuid AND id > $2 AND holds
		ORDER BY lane, id LIMIT $3) next
) p WHERE p.bytes <= $4 ORDER BY p.id`

// Followers returns the messages right behind first, within both bounds. It locks nothing.
func (r *Replica) Followers(ctx context.Context, first *Parked, n, bytes int) ([]Parked, error) {
	return transact(ctx, r, func(s step) ([]Parked, error) {
		if _, err := s.tx.ExecContext(s.ctx, dueSettingsSQL); err != nil {
			return nil, err
		}
		return rows(s, scanParked, followersSQL, first.KeyID.String(), first.ID, n, bytes)
	})
}

const releaseSQL = `UPDATE postroom.parked SET lease = NULL, due_at = now() + $3::text::interval WHERE id = $1 AND lease = $2`

// Release gives a leased message back, to be due after wait.
func (r *Replica) Release(ctx context.Context, id int64, wait time.Duration) error {
	return r.exec(ctx, releaseSQL, id, r.id, interval(wait))
}

const releaseInOutageSQL = `UPDATE postroom.parked SET lease = NULL, due_at = now() + $3::text::interval,
	stalls = greatest(stalls, ($4 AND attempts > forgiven)::integer),
	first_failed_at = CASE WHEN first_failed_at IS NOT NULL THEN now() END
WHERE id = $1 AND lease = $2`

// ReleaseInOutage is [Replica.Release] for a message that has met an outage, after which its time for retries starts
// again. If the retry budget has paid for this run, the message counts as stalled, so that its next run is free.
func (r *Replica) ReleaseInOutage(ctx context.Context, id int64, wait time.Duration, paid bool) error {
	return r.exec(ctx, releaseInOutageSQL, id, r.id, interval(wait), paid)
}

const keepSQL = `UPDATE postroom.parked SET due_at = now() + $3::text::interval, stalls = greatest(stalls, 1)
WHERE id = $1 AND lease = $2`

// Keep puts off by wait a leased message that cannot run. No other replica takes it while this one lives.
func (r *Replica) Keep(ctx context.Context, id int64, wait time.Duration) error {
	return r.exec(ctx, keepSQL, id, r.id, interval(wait))
}

const wakeStalledSQL = `UPDATE postroom.parked SET due_at = now() WHERE id IN (
	SELECT id FROM postroom.parked WHERE consumer = $1 AND state = 'retrying' AND due_at > now() AND stalls > 0 AND lease IS NULL
	LIMIT 1000 FOR UPDATE SKIP LOCKED)`

// WakeStalled makes due the messages that wait for the deployment to be fixed.
func (r *Replica) WakeStalled(ctx context.Context) error {
	return r.exec(ctx, wakeStalledSQL, r.cfg.Consumer)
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

package inboxstore

import (
	"cmp"
	"context"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A time that is absent or far ahead moves no horizon. Such a claim keeps its partition and offset instead, and purging
// moves it, as a hash, to inbox_purged. What leaves that table raises the scope's purged_offsets. Only a scope that
// has purged such claims pays for the lookup.
//
// The claims table has two indexes. The primary key starts with the id, which finds a message in all consumers. A UUID
// is packed into 17 bytes, and ids are not hashed, so time-ordered ones insert together. The expiry index has whole
// seconds, which the B-tree stores once each.

// A Scope is a row of postroom.inbox_scope.
type Scope struct {
	ID        int32
	Topic     string
	Type      string
	Retention time.Duration
	// Expired is whether it has claims to purge.
	Expired bool
}

const scopesSQL = `SELECT s.id, s.topic, s.type, coalesce(extract(epoch FROM s.retention) * 1e9, 0)::bigint AS retention,
	coalesce((SELECT min(i.kept_from) FROM postroom.inbox i WHERE i.scope_id = s.id) < now() - s.retention, false) AS expired
FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id WHERE c.name = $1 ORDER BY s.id`

// Scopes returns the consumer's scopes.
func (r *Replica) Scopes(ctx context.Context) ([]Scope, error) {
	return transact(ctx, r, func(s step) ([]Scope, error) {
		return rows(s, func(row pgtx.Row) (scope Scope, err error) {
			err = row.Scan(&scope.ID, &scope.Topic, &scope.Type, &scope.Retention, &scope.Expired)
			scope.Retention = cmp.Or(scope.Retention, Forever)
			return scope, err
		}, scopesSQL, r.cfg.Consumer)
	})
}

const setRetentionSQL = `UPDATE postroom.inbox_scope SET retention = NULLIF($2::text, '')::interval WHERE id = $1`

// SetRetention changes a scope's retention, for the claims that it already has too.
func (r *Replica) SetRetention(ctx context.Context, scope int32, retention time.Duration) error {
	return r.exec(ctx, setRetentionSQL, scope, interval(retention))
}

const purgeLockSQL = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('jit', 'off', true), set_config('lock_timeout', '2s', true)
FROM postroom.inbox_scope WHERE id = $1 AND retention IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED`

// Invariant NoSilentExpiry: in one commit claims go, the horizon passes their messages' times, and inbox_purged gets
// the ids of those that have no time of their own. What leaves that table raises its partition's horizon, but for
// offset 0, which is also that of a record whose maker gave it none.
// A claim of a parked message is kept from infinity, and the DELETE looks again in case it has just become one.
const purgeSQL = `WITH scope AS (
	SELECT s.id, s.topic, s.purged_ids, s.purged_offsets, c.id AS consumer_id, c.name, now() - s.retention AS cutoff
	FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id WHERE s.id = $1
), gone AS (
	DELETE FROM postroom.inbox WHERE (kept_from < (SELECT cutoff FROM scope)) IS TRUE AND ctid = ANY (ARRAY(
		SELECT ctid FROM postroom.inbox WHERE scope_id = $1 AND kept_from < (SELECT cutoff FROM scope) ORDER BY kept_from LIMIT $2))
	RETURNING id, scope_id, message_time, digest, partition, record_offset
), history AS (
	DELETE FROM postroom.parked
	WHERE message_id = ANY (ARRAY(SELECT postroom.inbox_unpack(id) FROM gone))
	  AND consumer = (SELECT name FROM scope) AND closed_at IS NOT NULL
	RETURNING message_id, scope_id, message_time, partition, record_offset
), undated AS (
	INSERT INTO postroom.inbox_purged (n, record_offset, partition, scope_id, id_hash)
	SELECT s.purged_ids + row_number() OVER (ORDER BY u.record_offset), u.record_offset, u.partition, s.id, postroom.inbox_id_hash(s.consumer_id, u.id)
	FROM scope s, (
		SELECT id, partition, record_offset FROM gone WHERE message_time IS NULL OR digest IS NULL
		UNION SELECT postroom.inbox_pack(message_id), partition, record_offset FROM history WHERE message_time IS NULL AND scope_id = $1) u
	RETURNING n
), forgotten AS (
	DELETE FROM postroom.inbox_purged WHERE scope_id = $1 AND n <= (SELECT max(n) FROM undated) - $3
	RETURNING partition, record_offset
), offsets AS (
	SELECT jsonb_object_agg(f.partition, greatest(f.highest, (s.purged_offsets ->> f.partition::text)::bigint)) AS raised
	FROM scope s, (SELECT partition, max(record_offset) AS highest FROM forgotten WHERE record_offset > 0 GROUP BY partition) f
), newest AS (
	SELECT scope_id, max(message_time) FILTER (WHERE message_time <= now()) AS message_time
	FROM (SELECT scope_id, message_time FROM gone UNION ALL SELECT scope_id, message_time FROM history) purged GROUP BY scope_id
), horizons AS (
	UPDATE postroom.inbox_scope s SET purged_through = greatest(s.purged_through, n.message_time),
		purged_ids = greatest(s.purged_ids, (SELECT max(u.n) FROM undated u WHERE s.id = $1)),
		purged_offsets = coalesce((SELECT coalesce(s.purged_offsets, '{}') || raised FROM offsets WHERE s.id = $1), s.purged_offsets)
	FROM newest n WHERE s.id = n.scope_id
), imports AS (
	UPDATE postroom.consumer c SET purged_through = greatest(c.purged_through, n.message_time)
	FROM newest n, scope s WHERE s.topic = '' AND n.scope_id = s.id AND c.id = s.consumer_id
)
SELECT count(*) FROM gone`

// maxPurgedIDs is how many purged ids of undated messages a scope remembers. Older ones are known only by their offsets.
const maxPurgedIDs = 100_000

// Purge removes up to n expired claims of a scope, with their history, and returns how many.
// It does nothing while another process is purging the scope.
func (r *Replica) Purge(ctx context.Context, scope int32, n int) (int, error) {
	return transact(ctx, r, func(s step) (int, error) {
		if locked, err := s.exec(purgeLockSQL, scope); err != nil || locked == 0 {
			return 0, err
		}
		return value[int](s, purgeSQL, scope, n, maxPurgedIDs)
	})
}

const sweepSQL = `WITH
workers AS (DELETE FROM postroom.inbox_worker WHERE consumer = $1 AND seen_at < now() - interval '1 day'),
routes AS (DELETE FROM postroom.inbox_route WHERE consumer = $1
	AND seen_at < (SELECT max(seen_at) FROM postroom.inbox_route WHERE consumer = $1) - interval '1 day'),
marks AS (DELETE FROM postroom.inbox_running WHERE consumer = $1 AND at < now() - interval '7 days'),
floods AS (DELETE FROM postroom.inbox_flood WHERE consumer = $1 AND used_at < now() - interval '1 hour'),
ignored AS (DELETE FROM postroom.inbox_ignored WHERE consumer = $1 AND last_at < now() - interval '30 days'),
gaps AS (DELETE FROM postroom.inbox_gap WHERE consumer = $1 AND at < now() - interval '30 days')
DELETE FROM postroom.replay WHERE consumer = $1 AND finished_at < now() - interval '30 days'`

// The margin is above that of postroom.inbox_dated.
const undateSQL = `WITH claims AS (
	UPDATE postroom.inbox SET message_time = NULL, kept_from = date_trunc('second', handled_at) + interval '1 second'
	WHERE ctid = ANY (ARRAY(
		SELECT i.ctid FROM postroom.inbox_scope s, LATERAL (
			SELECT ctid FROM postroom.inbox WHERE scope_id = s.id AND kept_from > now() + interval '25 hours' AND kept_from < 'infinity'
			ORDER BY kept_from LIMIT $2 FOR UPDATE SKIP LOCKED) i
		WHERE s.consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1) LIMIT $2))
	RETURNING id)
UPDATE postroom.parked SET message_time = NULL
WHERE message_id = ANY (ARRAY(SELECT postroom.inbox_unpack(id) FROM claims)) AND consumer = $1 AND closed_at IS NOT NULL AND message_time > now()`

// Sweep removes the consumer's stale rows from the small tables. It also makes up to n claims that were
// stored with a time far ahead expire as undated ones do.
func (r *Replica) Sweep(ctx context.Context, n int) error {
	_, err := transact(ctx, r, func(s step) (int64, error) {
		if _, err := s.exec(sweepSQL, r.cfg.Consumer); err != nil {
			return 0, err
		}
		if _, err := s.exec(purgePassedSQL, r.cfg.Consumer); err != nil {
			return 0, err
		}
		return s.exec(undateSQL, r.cfg.Consumer, n)
	})
	return err
}

package oncestore

import (
	"context"
	"time"
)

// Only a finished row with nothing left to do has an expiry. The mark moves in the statement that deletes.
const purgeSQL = `
WITH doomed AS (
    SELECT name, key FROM postroom.operation o
    WHERE expires_at < now() AND NOT EXISTS (
        SELECT FROM postroom.operation_conflict c WHERE c.name = o.name AND c.key = o.key AND c.decision IS NULL)
    ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
), gone AS (
    DELETE FROM postroom.operation o USING doomed d WHERE o.name = d.name AND o.key = d.key
    RETURNING o.name, coalesce(o.task_created_at, o.created_at) AS created
), mark AS (
    INSERT INTO postroom.operation_purged AS p (name, through)
    SELECT name, max(created) FROM gone GROUP BY name ORDER BY name
    ON CONFLICT (name) DO UPDATE SET through = greatest(p.through, excluded.through))
SELECT FROM gone`

// Purge deletes up to limit expired operations, of any name, with their history, and checks as many batches.
// It returns limit if there may be more to do.
func (s *Store) Purge(ctx context.Context, tx Tx, limit int) (int64, error) {
	operations, err := s.count(ctx, tx, purgeSQL, limit)
	if err != nil {
		return 0, err
	}
	batches, err := s.count(ctx, tx, purgeBatchesSQL, limit)
	return max(operations, batches), err
}

// Heartbeat is a row of postroom.operation_worker.
type Heartbeat struct {
	Name, Owner, Fault             string
	Local, HasLookup, ManualResend bool
	Retention, DedupWindow         time.Duration
}

const beatSQL = `
INSERT INTO postroom.operation_worker (name, instance, alive_until, local, owner, retention, dedup_window, has_lookup, manual_resend, fault)
VALUES ($1, $2, clock_timestamp() + $3::float8 * interval '1 second', $4, $5,
    $6::float8 * interval '1 second', $7::float8 * interval '1 second', $8, $9, $10)
ON CONFLICT (name, instance) DO UPDATE SET seen_at = excluded.seen_at, alive_until = excluded.alive_until, fault = excluded.fault`

// Beat records that this process works an operation, and will say so again within ttl.
func (s *Store) Beat(ctx context.Context, tx Tx, h Heartbeat, ttl time.Duration) error {
	_, err := s.count(ctx, tx, beatSQL, h.Name, s.who, ttl.Seconds(), h.Local, h.Owner,
		h.Retention.Seconds(), h.DedupWindow.Seconds(), h.HasLookup, h.ManualResend, h.Fault)
	return err
}

const (
	leaveSQL  = `DELETE FROM postroom.operation_worker WHERE instance = $1`
	forgetSQL = `DELETE FROM postroom.operation_worker WHERE alive_until < now() - interval '1 day'`
)

// Leave removes this process's heartbeats.
func (s *Store) Leave(ctx context.Context, tx Tx) error {
	_, err := s.count(ctx, tx, leaveSQL, s.who)
	return err
}

// ForgetWorkers removes the heartbeats of processes that died more than a day ago.
func (s *Store) ForgetWorkers(ctx context.Context, tx Tx) error {
	_, err := s.count(ctx, tx, forgetSQL)
	return err
}

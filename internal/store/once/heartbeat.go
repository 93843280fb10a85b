package oncestore

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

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

// Beat records that this process works these operations, and will say so again within ttl.
func (d *DB) Beat(ctx context.Context, beats []Heartbeat, ttl time.Duration) error {
	return d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) error {
		for _, h := range beats {
			if _, err := d.count(ctx, tx, beatSQL, h.Name, d.who, ttl.Seconds(), h.Local, h.Owner,
				h.Retention.Seconds(), h.DedupWindow.Seconds(), h.HasLookup, h.ManualResend, h.Fault); err != nil {
				return err
			}
		}
		return nil
	})
}

const (
	leaveSQL  = `DELETE FROM postroom.operation_worker WHERE instance = $1`
	forgetSQL = `DELETE FROM postroom.operation_worker WHERE alive_until < now() - interval '1 day'`
)

// Leave removes this process's heartbeats.
func (d *DB) Leave(ctx context.Context) error { return d.exec(ctx, leaveSQL, d.who) }

// ForgetWorkers removes the heartbeats of processes that died more than a day ago.
func (d *DB) ForgetWorkers(ctx context.Context) error { return d.exec(ctx, forgetSQL) }

// Package revision finds the time that names a preview.
//
// Triggers stamp each case with the time at which it arose or changed. A stamp is taken before its
// commit, so the clock alone does not say what a reader could see. [Settled] returns a time up to which
// every stamp has committed or never will. The cases stamped up to then can only become fewer, so a
// confirmation that keeps to them keeps to its preview. Nothing is written, and no writer is delayed.
//
// Migration 8 has the writers' half.
package revision

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
)

const (
	// patience is how long Settled waits for open transactions. Then it returns a time before they began.
	patience = time.Second
	// unannounced is how old a stamp may be at its commit without being renewed, as in postroom.stamp_commit.
	unannounced = 20 * time.Millisecond
	// unsettled marks a time. The database's clock has only microseconds.
	unsettled = time.Nanosecond
)

// announcedAtCommit are the tables that applications' transactions write.
var announcedAtCommit = []string{"scheduled", "operation", "operation_conflict"}

// Unsettled marks t as from a replica that could not tell what was yet to commit.
func Unsettled(t time.Time) time.Time { return t.Truncate(time.Microsecond).Add(unsettled) }

// IsUnsettled reports whether t came from [Unsettled].
func IsUnsettled(t time.Time) bool {
	return time.Duration(t.Nanosecond())%time.Microsecond == unsettled
}

const (
	clockSQL = `SELECT clock_timestamp(), pg_is_in_recovery()`
	sleepSQL = `SELECT pg_sleep_until($1)`
	// A lock's second key is the start of its transaction, in milliseconds modulo 2^31. A prepared
	// transaction keeps its keys, and nothing else by which to know it.
	writersSQL = `SELECT DISTINCT (n.ms - ((n.ms - l.objid::bigint) & 2147483647)) AS began
FROM pg_locks l, (SELECT floor(date_part('epoch', $2::timestamptz) * 1000)::bigint + 3600000 AS ms) n
WHERE l.locktype = 'advisory' AND l.objsubid = 2 AND l.classid = ANY ($1::text[]::regclass[]::oid[])
    AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
ORDER BY 1`
)

// Settled returns the present, once it is settled for tables. If a writer stays open, it returns a time
// just before that one began. Read the cases afterwards, with a new snapshot. tx must be READ COMMITTED.
func Settled(ctx context.Context, tx *sqlx.Tx, schema pgschema.Name, tables ...string) (time.Time, error) {
	var (
		at      time.Time
		replica bool
	)
	if err := tx.QueryRowContext(ctx, clockSQL).Scan(&at, &replica); err != nil {
		return at, err
	}
	if at = at.UTC(); replica {
		return settledOnReplica(ctx, tx, at)
	}
	if slices.ContainsFunc(tables, func(t string) bool { return slices.Contains(announcedAtCommit, t) }) {
		if _, err := tx.ExecContext(ctx, sleepSQL, at.Add(unannounced+time.Millisecond)); err != nil {
			return at, err
		}
	}
	names := pq.StringArray{}
	for _, t := range tables {
		names = append(names, schema.Quoted()+"."+t)
	}
	var began []int64
	settled, err := await(ctx, func() (bool, error) {
		began = nil
		err := tx.SelectContext(ctx, &began, writersSQL, names, at)
		return len(began) == 0 || began[0] > at.UnixMilli(), err
	})
	if err != nil || settled {
		return at, err
	}
	return time.UnixMilli(began[0] - 1).UTC(), nil
}

const (
	replayedSQL = `SELECT pg_last_xact_replay_timestamp(), pg_snapshot_xmax(pg_current_snapshot())::text`
	endedSQL    = `SELECT pg_snapshot_xmin(pg_current_snapshot()) >= $1::xid8`
)

// A replica sees neither the primary's locks nor its present. It takes the last commit that it has
// replayed, and waits for all transactions that had written by then.
func settledOnReplica(ctx context.Context, tx *sqlx.Tx, now time.Time) (time.Time, error) {
	var (
		replayed sql.NullTime
		next     string
	)
	if err := tx.QueryRowContext(ctx, replayedSQL).Scan(&replayed, &next); err != nil || !replayed.Valid {
		return Unsettled(now), err
	}
	settled, err := await(ctx, func() (ended bool, err error) {
		err = tx.GetContext(ctx, &ended, endedSQL, next)
		return ended, err
	})
	if !settled {
		return Unsettled(replayed.Time.UTC()), err
	}
	return replayed.Time.UTC(), err
}

// await reports whether done came true within patience.
func await(ctx context.Context, done func() (bool, error)) (bool, error) {
	pause := wait.Backoff{Min: 2 * time.Millisecond, Max: 100 * time.Millisecond}
	for start := time.Now(); ; {
		if ok, err := done(); err != nil {
			return false, fmt.Errorf("wait for open transactions: %w", err)
		} else if ok || time.Since(start) > patience {
			return ok, nil
		}
		if !pause.Sleep(ctx) {
			return false, ctx.Err()
		}
	}
}

const announceSQL = `SELECT pg_try_advisory_xact_lock_shared($1::regclass::oid::integer,
    (floor(date_part('epoch', now()) * 1000)::bigint & 2147483647)::integer)`

// Announce has [Settled] wait for tx, which is about to stamp rows of a table that has no trigger for it.
func Announce(ctx context.Context, tx *sqlx.Tx, schema pgschema.Name, table string) error {
	_, err := tx.ExecContext(ctx, announceSQL, schema.Quoted()+"."+table)
	return err
}

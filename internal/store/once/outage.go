package oncestore

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// Outage is a row of postroom.operation_outage; the migration describes its columns.
// Without a row, or with one that has lapsed, all but Name is zero.
type Outage struct {
	Name, Cause                 string
	Streak, Probes              int
	PausedAt, ProbedAt, ProbeAt time.Time
	LookupsFail                 bool
	// Now is the database's clock when the row was read.
	Now time.Time
}

// Paused reports whether waiting keys are called only as probes.
func (o Outage) Paused() bool { return !o.PausedAt.IsZero() }

const (
	outageColumns = `streak, cause, paused_at, probes, probed_at, probe_at, lookups_fail, lapses_at <= now(), clock_timestamp()`
	getOutageSQL  = `SELECT ` + outageColumns + ` FROM postroom.operation_outage WHERE name = $1`
	lockOutageSQL = `
INSERT INTO postroom.operation_outage (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET name = excluded.name
RETURNING ` + outageColumns
	// An hour without a call or a lookup makes the streak old news, and is longer than any wait for a probe.
	saveOutageSQL = `
UPDATE postroom.operation_outage SET streak = $2, cause = $3, paused_at = $4, probes = $5, probed_at = $6, probe_at = $7,
    lookups_fail = $8, lapses_at = clock_timestamp() + interval '1 hour'
WHERE name = $1`
	endOutageSQL = `DELETE FROM postroom.operation_outage WHERE name = $1`
)

// GetOutage reads an operation's outage without locking it.
func (s *Store) GetOutage(ctx context.Context, tx Tx, name string) (Outage, error) {
	return scanOutage(name, tx.QueryRowContext(ctx, s.sql(getOutageSQL), name))
}

// LockOutage reads an operation's outage and locks it until tx ends. [Store.SaveOutage] must follow.
func (s *Store) LockOutage(ctx context.Context, tx Tx, name string) (Outage, error) {
	return scanOutage(name, tx.QueryRowContext(ctx, s.sql(lockOutageSQL), name))
}

func scanOutage(name string, from *sql.Row) (Outage, error) {
	o, lapsed := Outage{Name: name}, false
	err := from.Scan(&o.Streak, &o.Cause, zeroTime{&o.PausedAt}, &o.Probes, zeroTime{&o.ProbedAt}, zeroTime{&o.ProbeAt},
		&o.LookupsFail, &lapsed, &o.Now)
	if lapsed || errors.Is(err, sql.ErrNoRows) {
		return Outage{Name: name, Now: o.Now}, nil
	}
	return o, err
}

// SaveOutage writes an outage that tx has locked. One without a streak is over.
func (s *Store) SaveOutage(ctx context.Context, tx Tx, o Outage) (err error) {
	if o.Streak == 0 {
		_, err = s.count(ctx, tx, endOutageSQL, o.Name)
		return err
	}
	_, err = s.count(ctx, tx, saveOutageSQL, o.Name, o.Streak, o.Cause, nullTime(o.PausedAt), o.Probes,
		nullTime(o.ProbedAt), nullTime(o.ProbeAt), o.LookupsFail)
	return err
}

// Both statements read all of an operation's due rows, which nothing rewrites during a pause.
const (
	waitsForCall = `state IN ('received', 'retryable_failed') AND attention IS NULL AND NOT reports
    AND NOT in_doubt AND (sent = 0 OR round_attempts = 0)`
	lockUnheldSQL = selectRow + `WHERE name = $1 AND next_at <= now() AND NOT local AND (NOT (` + waitsForCall + `)
    OR deadline <= now() OR round_at <= now() - $2::float8 * interval '1 second'
    OR cause IN ('resend', 'reopen') AND changed_at > $3)
ORDER BY next_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED`
	// Chance picks the probe, so that a run of inputs that the target cannot take does not stand for all.
	lockProbeSQL = selectRow + `WHERE name = $1 AND next_at <= now() AND key = (
    SELECT key FROM postroom.operation WHERE name = $1 AND next_at <= now() AND NOT local AND ` + waitsForCall + `
    ORDER BY sent, random() LIMIT 1)
FOR NO KEY UPDATE SKIP LOCKED`
)

// LockUnheld is [Store.LockDue] for an operation whose calls are held back. It passes over the rows that wait for a call,
// but for those that are [Row.AtRisk], past their deadline or timeLimit, or restarted by a person since the last probe.
func (s *Store) LockUnheld(ctx context.Context, tx Tx, o Outage, timeLimit time.Duration) (*Row, error) {
	return scanRow(tx.QueryRowContext(ctx, s.sql(lockUnheldSQL), o.Name, timeLimit.Seconds(), nullTime(o.ProbedAt)))
}

// LockProbe locks one of the due rows that a pause holds back.
func (s *Store) LockProbe(ctx context.Context, tx Tx, name string) (*Row, error) {
	return scanRow(tx.QueryRowContext(ctx, s.sql(lockProbeSQL), name))
}

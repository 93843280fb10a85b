package oncestore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// Outage is a row of postroom.operation_outage; the migration describes its columns.
// Without a row, or with one that has lapsed, all but Name is zero.
type Outage struct {
	Name, Cause                 string
	Streak, Score, Probes       int
	PausedAt, ProbedAt, ProbeAt time.Time
	NewKeyProbes                int
	NewKeyProbeAt               time.Time
	LookupsFail                 bool
	// Now is the database's clock when the row was read.
	Now time.Time
}

// Paused reports whether waiting keys are called only as probes.
func (o Outage) Paused() bool { return !o.PausedAt.IsZero() }

// IsNew reports whether r has come since the last probe, and has never been tried.
func (o Outage) IsNew(r *Row) bool { return r.Attempts == 0 && r.CreatedAt.After(o.ProbedAt) }

// ProbeTime returns when r may be called as a probe.
func (o Outage) ProbeTime(r *Row) time.Time {
	if o.IsNew(r) && o.NewKeyProbeAt.Before(o.ProbeAt) {
		return o.NewKeyProbeAt
	}
	return o.ProbeAt
}

// ProbeDue reports whether r may be called as a probe now.
func (o Outage) ProbeDue(r *Row) bool {
	return o.Paused() && (!o.Now.Before(o.ProbeTime(r)) || r.Restarted() && r.ChangedAt.After(o.ProbedAt))
}

const (
	outageColumns = `streak, score, cause, paused_at, probes, probed_at, probe_at, new_key_probes, new_key_probe_at,
    lookups_fail, lapses_at <= now(), clock_timestamp()`
	getOutageSQL       = `SELECT ` + outageColumns + ` FROM postroom.operation_outage WHERE name = $1`
	lockOutageSQL      = getOutageSQL + ` FOR UPDATE`
	lockOrAddOutageSQL = `
INSERT INTO postroom.operation_outage (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET name = excluded.name
RETURNING ` + outageColumns
	// An hour without a call or a lookup ends the streak, and is longer than any wait for a probe.
	saveOutageSQL = `
UPDATE postroom.operation_outage SET streak = $2, cause = $3, paused_at = $4, probes = $5, probed_at = $6, probe_at = $7,
    lookups_fail = $8, new_key_probes = $9, new_key_probe_at = $10, score = $11,
    lapses_at = clock_timestamp() + interval '1 hour'
WHERE name = $1`
	endOutageSQL = `DELETE FROM postroom.operation_outage WHERE name = $1`
)

// UpdateOutage changes an operation's outage. It has a transaction of its own, so that no hook runs while the outage is locked.
func (d *DB) UpdateOutage(ctx context.Context, name string, change func(Outage) Outage) (before, after Outage, err error) {
	err = d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) (err error) {
		if before, err = scanOutage(name, tx.QueryRow(ctx, d.sql(lockOrAddOutageSQL), name)); err != nil {
			return err
		}
		after = change(before)
		return d.saveOutage(ctx, tx, after)
	})
	return before, after, err
}

// readOutage fills in r.Outage by stmt, if there is an outage.
func (s *Store) readOutage(ctx context.Context, tx pgtx.Querier, r *Row, stmt string) (err error) {
	if r.InOutage {
		r.Outage, err = scanOutage(r.Name, tx.QueryRow(ctx, s.sql(stmt), r.Name))
	}
	return err
}

func scanOutage(name string, from pgtx.Row) (Outage, error) {
	o, lapsed := Outage{Name: name}, false
	err := from.Scan(&o.Streak, &o.Score, &o.Cause, zeroTime{&o.PausedAt}, &o.Probes, zeroTime{&o.ProbedAt}, zeroTime{&o.ProbeAt},
		&o.NewKeyProbes, zeroTime{&o.NewKeyProbeAt}, &o.LookupsFail, &lapsed, &o.Now)
	if lapsed || errors.Is(err, sql.ErrNoRows) {
		return Outage{Name: name, Now: o.Now}, nil
	}
	return o, err
}

// saveOutage writes an outage that tx has locked. One without a streak or a score is over.
func (s *Store) saveOutage(ctx context.Context, tx pgtx.Execer, o Outage) (err error) {
	if o.Streak == 0 && o.Score == 0 {
		_, err = s.count(ctx, tx, endOutageSQL, o.Name)
		return err
	}
	_, err = s.count(ctx, tx, saveOutageSQL, o.Name, o.Streak, o.Cause, nullTime(o.PausedAt), o.Probes,
		nullTime(o.ProbedAt), nullTime(o.ProbeAt), o.LookupsFail, o.NewKeyProbes, nullTime(o.NewKeyProbeAt), o.Score)
	return err
}

package oncestore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// postroom.operation_lock gives the same columns, so a new one needs a new procedure.
const selectRow = `
SELECT name, key, state, local, fingerprint, input, result, response, erased_at IS NOT NULL, cancelled, reference, cause,
       attempts, sent, in_doubt, accepted, overlap, token, next_at, quiet_at, dedup_until, result_by, deadline,
       round_at, round_attempts, checks, hooked, hook_due, reports, coalesce(attention, ''), owner,
       source, consumer, coalesce(origin, ''), origin IS NULL, trace_id, traceparent, baggage, created_at, changed_at, clock_timestamp(),
       postroom.operation_in_outage(name), ` + existedAt + `, loss_at, pg_catalog.to_json(` + historyOf + `)::text
FROM postroom.operation `

const (
	getSQL = selectRow + `WHERE name = $1 AND key = $2`
	// NO KEY lets a conflict be recorded beside a locked row.
	lockSQL = selectRow + `WHERE name = $1 AND key = $2 FOR NO KEY UPDATE`

	lateReportsSQL = `
SELECT attempt, response, result, reference, report FROM postroom.operation_event
WHERE name = $1 AND key = $2 AND report <> '' AND NOT weighed ORDER BY id`
)

// Read reads a row without locking it.
func (d *DB) Read(ctx context.Context, name, key string) (r *Row, err error) {
	err = d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) (err error) {
		r, err = d.get(ctx, tx, name, key)
		return err
	})
	return r, err
}

func (s *Store) get(ctx context.Context, tx pgtx.Querier, name, key string) (*Row, error) {
	return scanRow(tx.QueryRow(ctx, s.sql(getSQL), name, key))
}

// lock reads the row that stmt locks until tx ends, with its late reports.
func (s *Store) lock(ctx context.Context, tx pgtx.Querier, stmt string, args ...any) (*Row, error) {
	r, err := scanRow(tx.QueryRow(ctx, s.sql(stmt), args...))
	if err == nil && r.Reports {
		r.LateReports, err = pgtx.Collect(ctx, tx, scanReport, s.sql(lateReportsSQL), r.Name, r.Key)
	}
	return r, err
}

func scanReport(from pgtx.Row) (e Event, err error) {
	err = from.Scan(&e.Attempt, &e.Response, &e.Result, &e.Reference, &e.Report)
	return e, err
}

func scanRow(from pgtx.Row) (*Row, error) {
	var r Row
	err := from.Scan(&r.Name, &r.Key, &r.State, &r.Local, &r.Fingerprint, &r.Input, &r.Result, &r.Response, &r.Erased, &r.Cancelled,
		&r.Reference, &r.Cause, &r.Attempts, &r.Sent, &r.InDoubt, &r.Accepted, &r.Overlap, &r.Token,
		zeroTime{&r.NextAt}, zeroTime{&r.QuietAt}, zeroTime{&r.DedupUntil}, zeroTime{&r.ResultBy}, zeroTime{&r.Deadline},
		zeroTime{&r.RoundAt}, &r.RoundAttempts, &r.Checks, &r.Hooked, &r.HookDue, &r.Reports, &r.Attention, &r.Owner,
		&r.Source, &r.Consumer, &r.Origin, &r.Untraced, &r.TraceID, &r.TraceParent, &r.Baggage, &r.CreatedAt, &r.ChangedAt, &r.Now, &r.InOutage,
		&r.ExistedAt, zeroTime{&r.LossAt}, &r.History)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, ErrNoRecord
	}
	if err != nil {
		return nil, err
	}
	r.loaded = loaded{final: r.State.Final(), hookDue: r.HookDue, attention: r.Attention}
	return &r, nil
}

// zeroTime scans NULL as the zero time.
type zeroTime struct{ t *time.Time }

func (z zeroTime) Scan(src any) error {
	var n sql.NullTime
	err := n.Scan(src)
	*z.t = n.Time
	return err
}

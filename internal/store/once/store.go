package oncestore

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire/text"
)

// ErrNoRecord means that there is no such operation or conflict.
var ErrNoRecord = errors.New("no record of the key")

// Execer is the least that a caller's transaction offers.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Tx is a *sql.Tx or a *sqlx.Tx.
type Tx interface {
	Execer
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Rollback() error // never called; it keeps pools out
}

// Store runs the SQL for one schema.
type Store struct {
	schema   pgschema.Name
	who      string
	stmts    sync.Map
	encoding pgschema.Encoding
}

// New returns a Store whose history names who, unless an event names someone else.
func New(schema pgschema.Name, who string) *Store { return &Store{schema: schema, who: who} }

func (s *Store) sql(stmt string) string {
	if q, ok := s.stmts.Load(stmt); ok {
		return q.(string)
	}
	q := s.schema.SQL(stmt)
	s.stmts.Store(stmt, q)
	return q
}

// count runs stmt and returns how many rows it changed or selected.
func (s *Store) count(ctx context.Context, tx Execer, stmt string, args ...any) (int64, error) {
	res, err := tx.ExecContext(ctx, s.sql(stmt), args...)
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}

const selectRow = `
SELECT name, key, state, local, fingerprint, input, result, response, erased_at IS NOT NULL, reference, cause,
       attempts, sent, in_doubt, accepted, overlap, token, next_at, quiet_at, dedup_until, result_by, deadline,
       round_at, round_attempts, checks, hooked, hook_due, reports, coalesce(attention, ''), owner,
       source, consumer, coalesce(origin, ''), origin IS NULL, trace_id, traceparent, created_at, changed_at, clock_timestamp(),
       EXISTS (SELECT FROM postroom.operation_outage g WHERE g.name = operation.name AND g.lapses_at > now())
FROM postroom.operation `

const (
	getSQL = selectRow + `WHERE name = $1 AND key = $2`
	// NO KEY lets a conflict be recorded beside a locked row.
	lockSQL    = getSQL + ` FOR NO KEY UPDATE`
	lockDueSQL = selectRow + `WHERE name = $1 AND next_at <= now() AND NOT local ORDER BY next_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED`
)

// Get reads a row without locking it.
func (s *Store) Get(ctx context.Context, tx Tx, name, key string) (*Row, error) {
	return scanRow(tx.QueryRowContext(ctx, s.sql(getSQL), name, key))
}

// Lock reads a row and locks it until tx ends.
func (s *Store) Lock(ctx context.Context, tx Tx, name, key string) (*Row, error) {
	return scanRow(tx.QueryRowContext(ctx, s.sql(lockSQL), name, key))
}

// LockDue locks the row of an operation that has been due for longest, passing over locked ones.
func (s *Store) LockDue(ctx context.Context, tx Tx, name string) (*Row, error) {
	return scanRow(tx.QueryRowContext(ctx, s.sql(lockDueSQL), name))
}

func scanRow(from *sql.Row) (*Row, error) {
	var r Row
	err := from.Scan(&r.Name, &r.Key, &r.State, &r.Local, &r.Fingerprint, &r.Input, &r.Result, &r.Response, &r.Erased,
		&r.Reference, &r.Cause, &r.Attempts, &r.Sent, &r.InDoubt, &r.Accepted, &r.Overlap, &r.Token,
		zeroTime{&r.NextAt}, zeroTime{&r.QuietAt}, zeroTime{&r.DedupUntil}, zeroTime{&r.ResultBy}, zeroTime{&r.Deadline},
		zeroTime{&r.RoundAt}, &r.RoundAttempts, &r.Checks, &r.Hooked, &r.HookDue, &r.Reports, &r.Attention, &r.Owner,
		&r.Source, &r.Consumer, &r.Origin, &r.Untraced, &r.TraceID, &r.TraceParent, &r.CreatedAt, &r.ChangedAt, &r.Now, &r.Outage)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, ErrNoRecord
	}
	if err != nil {
		return nil, err
	}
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

func nullTime(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UTC()
}

// nullBytes is needed because drivers disagree on whether a nil slice is NULL.
func nullBytes(b []byte) any {
	if b == nil {
		return nil
	}
	return b
}

// The retention counts from the later of now and the task's own time, so that a task stamped by a
// fast clock cannot outlive its record and still look young.
const saveSQL = `
WITH history AS (
    INSERT INTO postroom.operation_event
        (name, key, from_state, to_state, actor, who, attempt, cause, response, result, reference, trace_id, wait_ms, token, report)
    SELECT $1, $2, e."From", e."To", e."Actor", e."Who", e."Attempt", e."Cause", e."Response", decode(e."Result", 'base64'),
        e."Reference", e."TraceID", e."Wait" / 1000000, e."Token", e."Report"
    FROM json_to_recordset($28::text::json) AS e ("From" text, "To" text, "Actor" text, "Who" text, "Attempt" integer, "Cause" text,
        "Response" text, "Result" text, "Reference" text, "TraceID" text, "Wait" bigint, "Token" text, "Report" text))
UPDATE postroom.operation SET
    state = $3, result = $4, response = $5, reference = $6, cause = $7, attempts = $8, sent = $9,
    in_doubt = $10, accepted = $11, token = $12, next_at = $13, quiet_at = $14, dedup_until = $15,
    result_by = $16, deadline = $17, round_at = $18, round_attempts = $19, checks = $20, hook_due = $21,
    reports = $22, changed_at = $23, owner = $24, overlap = $27,
    attention = nullif($25::text, ''),
    attention_at = CASE WHEN $25 = '' THEN NULL WHEN attention = $25 THEN attention_at ELSE clock_timestamp() END,
    alerted_at = CASE WHEN attention = $25 THEN alerted_at END,
    expires_at = CASE WHEN $26 THEN greatest(clock_timestamp(), task_created_at) + retention END
WHERE name = $1 AND key = $2`

// Save writes a row that tx has locked, and its new events.
func (s *Store) Save(ctx context.Context, tx Tx, r *Row) error {
	if r.err != nil {
		return r.err
	}
	if r.Erased {
		r.Result, r.Response = nil, ""
	}
	// During a call the timer is the lease; the call's end, or the lease's, weighs the reports.
	if r.Reports && !r.Calling() {
		r.NextAt = r.Now
	}
	events, texts := make([]Event, len(r.Events)), []*string{&r.Response}
	for i, e := range r.Events {
		e.Who, e.TraceID = text.Storable(cmp.Or(e.Who, s.who), 255), cmp.Or(e.TraceID, r.TraceID)
		if r.Erased {
			e.Result, e.Response = nil, ""
		}
		events[i] = e
		texts = append(texts, &events[i].Response)
	}
	if err := s.encoding.Fit(ctx, tx, texts...); err != nil {
		return err
	}
	history, err := json.Marshal(events)
	if err != nil {
		return err
	}
	done := r.State.Final() && r.Attention == "" && !r.HookDue && !r.Reports
	_, err = tx.ExecContext(ctx, s.sql(saveSQL), r.Name, r.Key,
		string(r.State), nullBytes(r.Result), r.Response, r.Reference, r.Cause, r.Attempts, r.Sent,
		r.InDoubt, r.Accepted, r.Token, nullTime(r.NextAt), nullTime(r.QuietAt), nullTime(r.DedupUntil),
		nullTime(r.ResultBy), nullTime(r.Deadline), nullTime(r.RoundAt), r.RoundAttempts, r.Checks, r.HookDue,
		r.Reports, r.ChangedAt.UTC(), r.Owner, string(r.Attention), done, r.Overlap, string(history))
	return err
}

const tokenEventsSQL = `SELECT FROM postroom.operation_event WHERE name = $1 AND key = $2 AND token = $3`

// TokenEvents counts the events of one attempt: 0 if its claim never committed, 1 if only the claim
// did, and more once its outcome is recorded. That settles a commit whose answer was lost.
func (s *Store) TokenEvents(ctx context.Context, tx Tx, r *Row, token string) (int64, error) {
	return s.count(ctx, tx, tokenEventsSQL, r.Name, r.Key, token)
}

const takeReportsSQL = `
WITH taken AS (
    UPDATE postroom.operation_event SET weighed = true
    WHERE name = $1 AND key = $2 AND report <> '' AND NOT weighed
    RETURNING id, attempt, response, result, reference, report)
SELECT attempt, response, result, reference, report FROM taken ORDER BY id`

// TakeReports returns the late reports of a locked row that have not been weighed, and marks them.
func (s *Store) TakeReports(ctx context.Context, tx Tx, r *Row) ([]Event, error) {
	if !r.Reports {
		return nil, nil
	}
	rows, err := tx.QueryContext(ctx, s.sql(takeReportsSQL), r.Name, r.Key)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var reports []Event
	for rows.Next() {
		var e Event
		if err := rows.Scan(&e.Attempt, &e.Response, &e.Result, &e.Reference, &e.Report); err != nil {
			return nil, err
		}
		reports = append(reports, e)
	}
	r.Reports = false
	return reports, rows.Err()
}

const tryKeySQL = `SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))`

// TryKey takes a lock on a key that may have no committed row, and reports whether it got it.
// It only spares a second caller the wait: the primary key is what keeps the effect single.
func (s *Store) TryKey(ctx context.Context, tx Tx, name, key string) (bool, error) {
	var got bool
	err := tx.QueryRowContext(ctx, tryKeySQL, s.schema.String()+" "+name+" "+key).Scan(&got)
	return got, err
}

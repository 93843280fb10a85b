package oncestore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/wire/text"
)

const saveSQL = `SELECT postroom.operation_save($1, $2::text::text[], $3::text::bytea[], $4, $5)`

// The seed comes first, since it counts the events from before this save.
const saveForHookSQL = `
SELECT coalesce(current_setting('postroom_outbox.seed', true), ''),
    postroom.operation_seed(name, key, $7, coalesce(task_created_at, created_at), retention),
    postroom.operation_save($1, $2::text::text[], $3::text::bytea[], $4, $5)::text
FROM postroom.operation WHERE name = $1 AND key = $6`

const reportsAppliedSQL = `UPDATE postroom.operation_event SET weighed = true WHERE name = $1 AND key = $2 AND report <> '' AND NOT weighed`

// savedRow and savedEvent are what postroom.operation_save reads as JSON. Row counts from 1.
type savedRow struct {
	Row                                                                         int
	State                                                                       state.State
	Response, Reference, Cause, Token, Owner                                    string
	Attention                                                                   state.Reason `json:",omitempty"`
	Attempts, Sent, RoundAttempts, Checks                                       int
	InDoubt, Accepted, Overlap, HookDue, Reports, Done                          bool
	NextAt, QuietAt, DedupUntil, ResultBy, Deadline, RoundAt, ChangedAt, LossAt string `json:",omitempty"`
}

type savedEvent struct {
	Row int
	Event
}

// save writes rows of one operation that tx has locked, and their new events. A row whose hook is to run must be alone.
func (s *Store) save(ctx context.Context, tx pgtx.Querier, rows ...*Row) error {
	keys, results, saved := make([]string, len(rows)), make([][]byte, len(rows)), make([]savedRow, len(rows))
	events := []savedEvent{}
	for i, r := range rows {
		added, err := s.prepare(ctx, tx, r)
		if err != nil {
			return err
		}
		for _, e := range added {
			events = append(events, savedEvent{i + 1, e})
		}
		keys[i], results[i], saved[i] = r.Key, r.Result, savedRow{
			Row: i + 1, State: r.State, Response: r.Response, Reference: r.Reference, Cause: r.Cause, Token: r.Token, Owner: r.Owner,
			Attention: r.Attention, Attempts: r.Attempts, Sent: r.Sent, RoundAttempts: r.RoundAttempts, Checks: r.Checks,
			InDoubt: r.InDoubt, Accepted: r.Accepted, Overlap: r.Overlap, HookDue: r.HookDue, Reports: r.Reports,
			Done:   r.State.Final() && r.Attention == "" && !r.HookDue && !r.Reports,
			NextAt: timeText(r.NextAt), QuietAt: timeText(r.QuietAt), DedupUntil: timeText(r.DedupUntil), ResultBy: timeText(r.ResultBy),
			Deadline: timeText(r.Deadline), RoundAt: timeText(r.RoundAt), ChangedAt: timeText(r.ChangedAt), LossAt: timeText(r.LossAt),
		}
	}
	rowsJSON, errRows := json.Marshal(saved)
	eventsJSON, err := json.Marshal(events)
	if err = errors.Join(errRows, err); err != nil {
		return err
	}
	r := rows[0]
	args := []any{r.Name, pgtx.Array(keys), pgtx.Array(results), string(rowsJSON), string(eventsJSON)}
	if r.hookTaken {
		return tx.QueryRow(ctx, s.sql(saveForHookSQL), append(args, r.Key, string(r.State))...).Scan(&r.outerSeed, &r.Seed, new(string))
	}
	_, err = tx.ExecContext(ctx, s.sql(saveSQL), args...)
	return err
}

// prepare makes r fit to be saved, and returns its new events as they will be stored.
func (s *Store) prepare(ctx context.Context, tx pgtx.Querier, r *Row) ([]Event, error) {
	if r.err != nil {
		return nil, r.err
	}
	if r.reportsTaken {
		if _, err := s.count(ctx, tx, reportsAppliedSQL, r.Name, r.Key); err != nil {
			return nil, err
		}
	}
	if r.Erased {
		r.Result, r.Response = nil, ""
	}
	// During a call the timer is the lease; the call's end, or the lease's, applies the reports.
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
	return events, pgtx.Fit(ctx, tx, &s.encoding, texts...)
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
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

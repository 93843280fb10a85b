package oncestore

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/wire/text"
)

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
    reports = $22, changed_at = $23, owner = $24, overlap = $27, loss_at = $29,
    attention = nullif($25::text, ''),
    attention_at = CASE WHEN $25 = '' THEN NULL WHEN attention = $25 THEN attention_at ELSE clock_timestamp() END,
    alerted_at = CASE WHEN attention = $25 THEN alerted_at END,
    expires_at = CASE WHEN $26 THEN greatest(clock_timestamp(), task_created_at) + retention END
WHERE name = $1 AND key = $2`

const saveForHookSQL = saveSQL + `
RETURNING coalesce(current_setting('postroom_outbox.seed', true), ''),
    postroom.operation_seed(name, key, state, coalesce(task_created_at, created_at), retention)`

const reportsAppliedSQL = `UPDATE postroom.operation_event SET weighed = true WHERE name = $1 AND key = $2 AND report <> '' AND NOT weighed`

// save writes a row that tx has locked, and its new events.
func (s *Store) save(ctx context.Context, tx pgtx.Querier, r *Row) error {
	if r.err != nil {
		return r.err
	}
	if r.reportsTaken {
		if _, err := s.count(ctx, tx, reportsAppliedSQL, r.Name, r.Key); err != nil {
			return err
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
	if err := pgtx.Fit(ctx, tx, &s.encoding, texts...); err != nil {
		return err
	}
	history, err := json.Marshal(events)
	if err != nil {
		return err
	}
	done := r.State.Final() && r.Attention == "" && !r.HookDue && !r.Reports
	args := []any{r.Name, r.Key,
		string(r.State), nullBytes(r.Result), r.Response, r.Reference, r.Cause, r.Attempts, r.Sent,
		r.InDoubt, r.Accepted, r.Token, nullTime(r.NextAt), nullTime(r.QuietAt), nullTime(r.DedupUntil),
		nullTime(r.ResultBy), nullTime(r.Deadline), nullTime(r.RoundAt), r.RoundAttempts, r.Checks, r.HookDue,
		r.Reports, r.ChangedAt.UTC(), r.Owner, string(r.Attention), done, r.Overlap, string(history), nullTime(r.LossAt)}
	if r.hookTaken {
		return tx.QueryRow(ctx, s.sql(saveForHookSQL), args...).Scan(&r.outerSeed, &r.Seed)
	}
	_, err = tx.ExecContext(ctx, s.sql(saveSQL), args...)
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

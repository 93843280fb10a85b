package oncestore

import (
	"cmp"
	"context"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/history"
)

// A Cancellation is what came of [Store.Cancel].
type Cancellation int

// The cancellations.
const (
	NotCancelled Cancellation = iota
	CancelledNow
	CancelledBefore
	// Undecided means that it is not yet known whether a failover lost a call.
	Undecided
)

// A key that has no record gets one without an input, unless its task is too old to tell, or from before a loss. The insert waits for
// a transaction that is adding the key, and the update for one that is taking its lease.
const (
	cancelAheadSQL = `
WITH added AS (
    INSERT INTO postroom.operation (name, key, fingerprint, owner, source, consumer, trace_id, task_created_at, retention,
        state, cause, response, cancelled, origin, existed_at, expires_at)
    SELECT $1, $2, '', $3, $4, $5, $6, $7, $8::float8 * interval '1 second', 'permanent_failed', '` + CauseCancelled + `', '` + cancelledResponse + `',
        true, '', $10::timestamptz, greatest(clock_timestamp(), $7::timestamptz) + $8::float8 * interval '1 second'
    WHERE NOT coalesce($7 <= greatest(clock_timestamp() - $8::float8 * interval '1 second',
        (SELECT through FROM postroom.operation_purged WHERE name = $1)), false)
        AND (SELECT detected_at IS NULL AND NOT undecided FROM postroom.operation_history($1, least($7, $10::timestamptz, clock_timestamp()), NULL))
    ON CONFLICT (name, key) DO NOTHING
    RETURNING name, key, state, cause, trace_id)
INSERT INTO postroom.operation_event (name, key, from_state, to_state, actor, who, cause, trace_id)
SELECT name, key, '', state, 'caller', $9, cause, trace_id FROM added`

	cancelSQL = `
WITH uncalled AS (
    SELECT name, key, state, hooked OR $3 AS hook FROM postroom.operation
    WHERE name = $1 AND key = $2 AND state IN ('received', 'retryable_failed') AND NOT local
        AND attempts = 0 AND sent = 0 AND NOT in_doubt AND NOT reports
        AND (SELECT detected_at IS NULL AND NOT undecided FROM ` + historyOf + `)
    FOR NO KEY UPDATE
), changed AS (
    UPDATE postroom.operation o SET state = 'permanent_failed', cancelled = true, cause = '` + CauseCancelled + `', response = '` + cancelledResponse + `',
        changed_at = clock_timestamp(), token = '', checks = 0, attention = NULL, attention_at = NULL, alerted_at = NULL,
        hook_due = hook, next_at = CASE WHEN hook THEN now() END,
        expires_at = CASE WHEN NOT hook THEN greatest(clock_timestamp(), task_created_at) + retention END
    FROM uncalled u WHERE (o.name, o.key) = ($1, $2)
    RETURNING o.name, o.key, u.state AS was, o.state, o.cause, o.trace_id)
INSERT INTO postroom.operation_event (name, key, from_state, to_state, actor, who, cause, trace_id)
SELECT name, key, was, state, 'caller', $4, cause, trace_id FROM changed`

	isCancelledSQL = `
SELECT FROM postroom.operation WHERE name = $1 AND key = $2 AND cancelled AND state = 'permanent_failed'
    AND attention IS DISTINCT FROM 'contradiction'`

	// A schema that no process has checked yet has no history to lose.
	isCheckedSQL = `
SELECT FROM postroom.history, postroom.history_incarnation() token WHERE one AND (arrival = '' OR $1 IN ('', token::text) AND token IS NOT NULL)`
	isUndecidedSQL = `
SELECT FROM postroom.history WHERE one AND undecided_until IS NOT NULL
    AND NOT EXISTS (SELECT FROM postroom.operation WHERE name = $1 AND key = $2 AND (attempts > 0 OR state NOT IN ('received', 'retryable_failed')))`

	cancelledResponse = "cancelled before any call"
)

// Cancel fails the key of in for good, in a caller's transaction, if it has never been called. It needs no input.
// It returns [history.ErrChanged], and leaves tx usable, unless the database is in incarnation or, if that is empty, in any.
func (s *Store) Cancel(ctx context.Context, tx pgtx.Execer, in Intent, incarnation string) (Cancellation, error) {
	if n, err := s.count(ctx, tx, isCheckedSQL, incarnation); n == 0 {
		return NotCancelled, cmp.Or(err, history.ErrChanged)
	}
	n, err := s.count(ctx, tx, cancelAheadSQL, in.Name, in.Key, in.Owner, in.Source, in.Consumer, in.TraceID,
		nullTime(in.TaskCreated), in.Retention.Seconds(), s.who, nullTime(in.ExistedAt))
	if err == nil && n == 0 {
		n, err = s.count(ctx, tx, cancelSQL, in.Name, in.Key, in.Hooked, s.who)
	}
	if err != nil || n > 0 {
		return CancelledNow, err
	}
	if n, err = s.count(ctx, tx, isCancelledSQL, in.Name, in.Key); err != nil || n > 0 {
		return CancelledBefore, err
	}
	if n, err = s.count(ctx, tx, isUndecidedSQL, in.Name, in.Key); n > 0 {
		return Undecided, nil
	}
	return NotCancelled, err
}

const completeCancelledSQL = `
UPDATE postroom.operation SET fingerprint = $3, hooked = $5, origin = $6, input = CASE WHEN erased_at IS NULL THEN $4::bytea END,
    baggage = CASE WHEN erased_at IS NULL THEN $8::bytea END, conversation = NULLIF($9::bigint, 0),
    hook_due = $5 AND erased_at IS NULL, next_at = CASE WHEN $5 THEN now() END, expires_at = CASE WHEN NOT $5 OR erased_at IS NOT NULL THEN expires_at END
WHERE name = $1 AND key = $2 AND cancelled AND fingerprint = '' AND NOT $7`

// completeCancelled gives the input of in to a key that was cancelled before it had one, which makes its hook due.
func (s *Store) completeCancelled(ctx context.Context, tx pgtx.Execer, in Intent) error {
	_, err := s.count(ctx, tx, completeCancelledSQL, in.Name, in.Key, in.Fingerprint, nullBytes(in.Input), in.Hooked, in.Cause.Origin(), in.Local,
		nullBytes(in.Baggage.Encode()), in.conversation())
	return err
}

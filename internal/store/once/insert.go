package oncestore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/run/task"
)

// Intent is what a caller asks for.
type Intent struct {
	Name, Key            string
	Local, Hooked        bool
	Fingerprint, Input   []byte
	Owner                string
	Source, Consumer     string
	TraceID, TraceParent string
	TaskCreated          time.Time
	Deadline             time.Time
	Retention            time.Duration
	// Cause is what asks.
	Cause task.Cause
}

// A task from before the retention may have run and been purged, so it starts as unknown.
const insertSQL = `
WITH task AS (
    SELECT coalesce($11::timestamptz <= greatest(clock_timestamp() - $13::float8 * interval '1 second',
        (SELECT through FROM postroom.operation_purged WHERE name = $1)), false) AS old
), added AS (
    INSERT INTO postroom.operation (name, key, local, fingerprint, input, owner, source, consumer, trace_id, traceparent,
        task_created_at, deadline, retention, hooked, state, cause, in_doubt, attention, attention_at, next_at, origin)
    SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13 * interval '1 second', $15,
        CASE WHEN old THEN 'unknown' ELSE 'received' END, CASE WHEN old THEN 'too_old' ELSE 'submitted' END, old,
        CASE WHEN old THEN 'too_old' END, CASE WHEN old THEN clock_timestamp() END,
        CASE WHEN NOT old AND NOT $3 THEN now() END, $16
    FROM task
    ON CONFLICT (name, key) DO NOTHING
    RETURNING name, key, state, cause, trace_id
), linked AS (
    INSERT INTO postroom.operation_cause (name, key, conflict, cause, key_hash, depth, sure, topic, message_id)
    SELECT a.name, a.key, 0, l.* FROM added a,
        json_to_recordset($17::text::json) AS l (cause bigint, key_hash bigint, depth integer, sure boolean, topic text, message_id text))
INSERT INTO postroom.operation_event (name, key, from_state, to_state, actor, who, cause, trace_id)
SELECT name, key, '', state, 'caller', $14, cause, trace_id FROM added`

// Insert adds a row for a new key, and reports whether the key was new.
// It waits for another transaction that is inserting or changing the same key.
func (s *Store) Insert(ctx context.Context, tx Execer, in Intent) (bool, error) {
	links, err := s.prepareLinks(ctx, tx, in.Cause)
	if err != nil {
		return false, err
	}
	n, err := s.count(ctx, tx, insertSQL, in.Name, in.Key, in.Local, in.Fingerprint, nullBytes(in.Input), in.Owner,
		in.Source, in.Consumer, in.TraceID, in.TraceParent, nullTime(in.TaskCreated), nullTime(in.Deadline),
		in.Retention.Seconds(), s.who, in.Hooked, in.Cause.Origin(), links)
	if err == nil && n > 0 && in.Cause.Parent != nil {
		err = s.Link(ctx, tx, in) // for the parent's causes
	}
	return n > 0, err
}

// An input that a person chose to run under a key of its own is no longer a conflict.
const (
	sameSQL = `
SELECT FROM postroom.operation o WHERE name = $1 AND key = $2 AND (fingerprint = $3 AND NOT local OR EXISTS (
    SELECT FROM postroom.operation_conflict c WHERE c.name = o.name AND c.key = o.key AND c.fingerprint = $3 AND decision = 'run'))`
	existsSQL = `SELECT FROM postroom.operation WHERE name = $1 AND key = $2`
)

// Same reports whether the key is on record with this input. It returns [ErrNoRecord] if it is not on record at all.
func (s *Store) Same(ctx context.Context, tx Execer, in Intent) (bool, error) {
	if n, err := s.count(ctx, tx, sameSQL, in.Name, in.Key, in.Fingerprint); err != nil || n > 0 {
		return n > 0, err
	}
	n, err := s.count(ctx, tx, existsSQL, in.Name, in.Key)
	if err == nil && n == 0 {
		err = ErrNoRecord
	}
	return false, err
}

// A key keeps at most 10 undecided inputs, or a few more in a race. Further ones are refused and not stored.
const conflictSQL = `
INSERT INTO postroom.operation_conflict (name, key, fingerprint, input, source, consumer, trace_id, owner, origin)
SELECT name, key, $3, $4, $5, $6, $7, $8, $9 FROM postroom.operation
WHERE name = $1 AND key = $2
  AND (SELECT count(*) FROM postroom.operation_conflict WHERE name = $1 AND key = $2 AND decision IS NULL) < 10
FOR KEY SHARE
ON CONFLICT (name, key, fingerprint) DO NOTHING`

// RecordConflict keeps a refused input for a person, and reports whether it was new.
func (s *Store) RecordConflict(ctx context.Context, tx Execer, in Intent) (bool, error) {
	n, err := s.count(ctx, tx, conflictSQL, in.Name, in.Key, in.Fingerprint, nullBytes(in.Input), in.Source, in.Consumer, in.TraceID, in.Owner, in.Cause.Origin())
	if err == nil {
		err = s.Link(ctx, tx, in)
	}
	return n > 0, err
}

const newKeySQL = `SELECT new_key FROM postroom.operation_conflict WHERE name = $1 AND key = $2 AND fingerprint = $3 AND decision = 'run'`

// NewKey returns the key under which a person chose to run this input, or "".
func (s *Store) NewKey(ctx context.Context, tx Tx, in Intent) (string, error) {
	var key string
	err := tx.QueryRowContext(ctx, s.sql(newKeySQL), in.Name, in.Key, in.Fingerprint).Scan(&key)
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	return key, err
}

package oncestore

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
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
	ExistedAt            time.Time
	Deadline             time.Time
	Retention            time.Duration
	// Cause is what asks.
	Cause   task.Cause
	Baggage task.Baggage
}

// A task from before the retention may have run and been purged, so it starts as unknown.
const insertSQL = `
WITH task AS (
    SELECT coalesce($11::timestamptz <= greatest(clock_timestamp() - $13::float8 * interval '1 second',
        (SELECT through FROM postroom.operation_purged WHERE name = $1)), false) AS old
), added AS (
    INSERT INTO postroom.operation (name, key, local, fingerprint, input, owner, source, consumer, trace_id, traceparent,
        task_created_at, deadline, retention, hooked, state, cause, in_doubt, attention, attention_at, next_at, origin, existed_at,
        baggage, conversation)
    SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13 * interval '1 second', $15,
        CASE WHEN old THEN 'unknown' ELSE 'received' END, CASE WHEN old THEN 'too_old' ELSE 'submitted' END, old,
        CASE WHEN old THEN 'too_old' END, CASE WHEN old THEN clock_timestamp() END,
        CASE WHEN NOT old AND NOT $3 THEN now() END, $16, $18, $19, NULLIF($20::bigint, 0)
    FROM task
    ON CONFLICT (name, key) DO NOTHING
    RETURNING name, key, state, cause, trace_id
), linked AS (
    INSERT INTO postroom.operation_cause (name, key, conflict, cause, key_hash, depth, sure, topic, message_id)
    SELECT a.name, a.key, 0, l.* FROM added a,
        json_to_recordset($17::text::json) AS l (cause bigint, key_hash bigint, depth integer, sure boolean, topic text, message_id text))
INSERT INTO postroom.operation_event (name, key, from_state, to_state, actor, who, cause, trace_id)
SELECT name, key, '', state, 'caller', $14, cause, trace_id FROM added`

// insert adds a row for a new key, and reports whether the key was new.
// It waits for another transaction that is inserting or changing the same key.
func (s *Store) insert(ctx context.Context, tx pgtx.Execer, in Intent) (bool, error) {
	links, err := s.prepareLinks(ctx, tx, in.Cause)
	if err != nil {
		return false, err
	}
	n, err := s.count(ctx, tx, insertSQL, in.Name, in.Key, in.Local, in.Fingerprint, nullBytes(in.Input), in.Owner,
		in.Source, in.Consumer, in.TraceID, in.TraceParent, nullTime(in.TaskCreated), nullTime(in.Deadline),
		in.Retention.Seconds(), s.who, in.Hooked, in.Cause.Origin(), links, nullTime(in.ExistedAt),
		nullBytes(in.Baggage.Encode()), in.conversation())
	if err == nil && n > 0 && in.Cause.Parent != nil {
		err = s.link(ctx, tx, in) // for the parent's causes
	}
	return n > 0, err
}

// Found is what is on record for an [Intent].
type Found struct {
	// Row is nil if the key is on record with another input.
	Row *Row
	// NewConflict is whether that was the first sight of this input.
	NewConflict bool
	added       bool
}

// find returns the row for in, and adds it if the key is new.
func (s *Store) find(ctx context.Context, tx pgtx.Querier, in Intent, recordConflict bool) (found Found, _ error) {
	for completed := false; ; {
		r, err := s.get(ctx, tx, in.Name, in.Key)
		if errors.Is(err, ErrNoRecord) {
			if found.added, err = s.insert(ctx, tx, in); err == nil {
				continue
			}
		}
		if err != nil {
			return Found{}, err
		}
		if len(r.Fingerprint) == 0 && !completed {
			if err := s.completeCancelled(ctx, tx, in); err != nil {
				return Found{}, err
			}
			completed = true
			continue
		}
		if r.Local == in.Local && bytes.Equal(r.Fingerprint, in.Fingerprint) {
			if found.added {
				r.loaded = loaded{}
			} else if err := s.link(ctx, tx, in); err != nil {
				return Found{}, err
			}
			found.Row = r
			return found, nil
		}
		key, err := s.newKey(ctx, tx, in)
		if err == nil && key != "" {
			in.Key = key
			continue
		}
		if err == nil && recordConflict {
			found.NewConflict, err = s.recordConflict(ctx, tx, in)
		}
		return found, err
	}
}

// lockFound locks and rereads a row, unless this transaction has added it.
func (s *Store) lockFound(ctx context.Context, tx pgtx.Querier, found *Found) error {
	if found.added {
		return nil
	}
	r, err := s.lock(ctx, tx, lockSQL, found.Row.Name, found.Row.Key)
	if err == nil {
		found.Row = r
	}
	return err
}

// ErrOtherInput means that the key is on record with another input.
var ErrOtherInput = errors.New("the key has another input")

// Submit records in in a caller's transaction, and reports whether its key was new. It may return [ErrOtherInput].
func (s *Store) Submit(ctx context.Context, tx pgtx.Execer, in Intent) (added bool, err error) {
	for completed := false; ; {
		if added, err := s.insert(ctx, tx, in); added || err != nil {
			return added, err
		}
		switch same, err := s.same(ctx, tx, in); {
		case errors.Is(err, ErrNoRecord): // purged between the two statements
		case err != nil:
			return false, err
		case same:
			return false, s.link(ctx, tx, in)
		case completed:
			return false, ErrOtherInput
		default:
			if err := s.completeCancelled(ctx, tx, in); err != nil {
				return false, err
			}
			completed = true
		}
	}
}

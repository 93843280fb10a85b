package oncestore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// An input that a person chose to run under a key of its own is no longer a conflict.
const (
	sameSQL = `
SELECT FROM postroom.operation o WHERE name = $1 AND key = $2 AND (fingerprint = $3 AND NOT local OR EXISTS (
    SELECT FROM postroom.operation_conflict c WHERE c.name = o.name AND c.key = o.key AND c.fingerprint = $3 AND decision = 'run'))`
	existsSQL = `SELECT FROM postroom.operation WHERE name = $1 AND key = $2`
)

// same reports whether the key is on record with this input. It returns [ErrNoRecord] if it is not on record at all.
func (s *Store) same(ctx context.Context, tx pgtx.Execer, in Intent) (bool, error) {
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
INSERT INTO postroom.operation_conflict (name, key, fingerprint, input, source, consumer, trace_id, owner, origin, baggage, conversation)
SELECT name, key, $3, $4, $5, $6, $7, $8, $9, $10, NULLIF($11::bigint, 0) FROM postroom.operation
WHERE name = $1 AND key = $2
  AND (SELECT count(*) FROM postroom.operation_conflict WHERE name = $1 AND key = $2 AND decision IS NULL) < 10
FOR KEY SHARE
ON CONFLICT (name, key, fingerprint) DO NOTHING`

// recordConflict keeps a refused input for a person, and reports whether it was new.
func (s *Store) recordConflict(ctx context.Context, tx pgtx.Execer, in Intent) (bool, error) {
	n, err := s.count(ctx, tx, conflictSQL, in.Name, in.Key, in.Fingerprint, nullBytes(in.Input), in.Source, in.Consumer, in.TraceID, in.Owner, in.Cause.Origin(),
		nullBytes(in.Baggage.Encode()), in.conversation())
	if err == nil {
		err = s.link(ctx, tx, in)
	}
	return n > 0, err
}

const newKeySQL = `SELECT new_key FROM postroom.operation_conflict WHERE name = $1 AND key = $2 AND fingerprint = $3 AND decision = 'run'`

// newKey returns the key under which a person chose to run this input, or "".
func (s *Store) newKey(ctx context.Context, tx pgtx.Querier, in Intent) (string, error) {
	var key string
	err := tx.QueryRow(ctx, s.sql(newKeySQL), in.Name, in.Key, in.Fingerprint).Scan(&key)
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	return key, err
}

// RecordRefused records the conflict of an intent that [Store.Submit] refused, and reports whether it was new.
// It does so apart from the caller's transaction, which is about to roll back.
// If that fails, as when the first input is itself uncommitted, it uses the caller's.
func (d *DB) RecordRefused(ctx context.Context, callers pgtx.Execer, in Intent) (isNew bool, err error) {
	limited, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	err = d.transact(limited, func(ctx context.Context, tx pgtx.Tx) (err error) {
		if _, err = d.same(ctx, tx, in); err == nil {
			isNew, err = d.recordConflict(ctx, tx, in)
		}
		return err
	})
	if err != nil {
		return d.recordConflict(ctx, callers, in)
	}
	return isNew, nil
}

package onceadmin

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// Conflicts is the [cases.Source] of further inputs that came with an operation's key.
type Conflicts struct{}

const conflictsSQL = `
SELECT c.id AS number, name, key AS id, coalesce(decision, 'undecided') AS state, 'conflict' AS reason, owner, source, trace_id, created_at AS since,
    decision IS NULL AS needs_person, decision IS NULL AS open, 'undecided' AS needs_state, created_at AS needs_since,
    erased_at IS NOT NULL AS erased, (SELECT o.local FROM postroom.operation o WHERE o.name = c.name AND o.key = c.key) AS local,
    greatest(revised_at, created_at) AS revised_at,
    '' AS topic, NULL::bytea AS key, '' AS type, '' AS cause, '' AS error, 0 AS attempts, '' AS reference, false AS due, false AS accepted,
    false AS in_flight, false AS reported, false AS hook_due, NULL::timestamptz AS touched_at, NULL::timestamptz AS in_flight_until
FROM postroom.operation_conflict c`

// All implements [cases.Source].
func (Conflicts) All() cases.Selection { return cases.Table(state.KindConflict, conflictsSQL) }

// StampedTables implements [cases.Source].
func (Conflicts) StampedTables() []string { return []string{"operation_conflict"} }

const lockConflictsSQL = `
SELECT FROM postroom.operation WHERE (name, key) IN (SELECT name, key FROM postroom.operation_conflict WHERE id = ANY ($1::bigint[]))
ORDER BY name, key FOR NO KEY UPDATE`

// Lock implements [cases.Source]. Whoever changes a conflict locks its operation first.
func (Conflicts) Lock(tx *session.Tx, refs []cases.Ref, change func([]cases.Ref) error) error {
	if err := session.Exec(tx, lockConflictsSQL, pq.Int64Array(cases.RefNumbers(refs))); err != nil {
		return err
	}
	return change(refs)
}

const markConflictsSQL = `
UPDATE postroom.operation_conflict SET alerted_at = now() WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM postroom.operation_conflict WHERE decision IS NULL AND alerted_at IS NULL LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED))
RETURNING 'conflict:' || id AS ref, name, 'conflict' AS reason, '' AS cause, coalesce(owner, '') AS owner`

// MarkAlerted implements [cases.Source].
func (Conflicts) MarkAlerted(tx *session.Tx, limit int) ([]cases.Alerted, error) {
	return session.All[cases.Alerted](tx, markConflictsSQL, limit)
}

// A SecondInput is a conflict's content.
type SecondInput struct {
	Input     []byte
	CreatedAt time.Time
	// NewKey is the key under which it runs, if a person decided so.
	NewKey string
}

const secondInputSQL = `SELECT input, created_at, coalesce(new_key, '') AS new_key FROM postroom.operation_conflict WHERE id = $1`

// ReadSecondInput reads a conflict.
func ReadSecondInput(tx *session.Tx, id int64) (SecondInput, error) {
	return session.One[SecondInput](tx, secondInputSQL, id)
}

const conflictsOfSQL = conflictsSQL + `
WHERE c.id = ANY (ARRAY(SELECT x.id FROM unnest($1::text[], $2::text[]) o (name, key),
    LATERAL (SELECT id FROM postroom.operation_conflict x WHERE x.name = o.name AND x.key = o.key LIMIT 20) x))`

// ConflictsOf selects up to 20 conflicts of each operation.
func ConflictsOf(operations []cases.Row) cases.Selection {
	names, keys := rowColumns(operations)
	return cases.Few(state.KindConflict, conflictsOfSQL, names, keys)
}

// Package relayadmin is what an operator reads from the relay's tables, and the cases among them.
// It is apart from the relay's store so that applications do not link it.
package relayadmin

import (
	"strings"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/session"
)

// Held is the [cases.Source] of held messages.
type Held struct{}

const heldSQL = `
SELECT id AS number, topic AS name, topic, message_id AS id, key, type, CASE WHEN refused THEN 'refused' ELSE 'waiting' END AS state,
    reason, error, refusals AS attempts, held_at AS since, owner, substring(headers->>'traceparent' FROM '^[0-9a-f]{2}-([0-9a-f]{32})-') AS trace_id,
    refused AS needs_person, true AS open, 'refused' AS needs_state, held_at AS needs_since,
    false AS erased, coalesce(revised_at, held_at) AS revised_at, touched_at,
    '' AS cause, '' AS reference, '' AS source, false AS due,
    false AS accepted, false AS local, false AS in_flight, false AS reported, false AS hook_due, NULL::timestamptz AS in_flight_until,
    h.ctid
FROM postroom.held h`

// All implements [cases.Source].
func (Held) All() cases.Selection {
	return cases.Table(state.KindHeld, heldSQL).FoundBy(strings.Replace(relaystore.ByID, "$1", "%s", 1))
}

// StampedTables implements [cases.Source].
func (Held) StampedTables() []string { return []string{"held"} }

// Lock implements [cases.Source].
func (Held) Lock(tx *session.Tx, refs []cases.Ref, change func([]cases.Ref) error) error {
	if err := relaystore.LockHeld(tx.Ctx, tx.SQL, tx.Schema, cases.RefNumbers(refs)...); err != nil {
		return err
	}
	return change(refs)
}

const markHeldSQL = `
UPDATE postroom.held SET alerted_at = now() WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM postroom.held WHERE refused AND alerted_at IS NULL LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED))
RETURNING 'held:' || id AS ref, topic AS name, coalesce(reason, '') AS reason, '' AS cause, coalesce(owner, '') AS owner`

// MarkAlerted implements [cases.Source].
func (Held) MarkAlerted(tx *session.Tx, limit int) ([]cases.Alerted, error) {
	return session.All[cases.Alerted](tx, markHeldSQL, limit)
}

// FormerlyHeld is the [cases.Source] of the messages that a person corrected or discarded, once they have left postroom.held.
type FormerlyHeld struct{}

const formerlyHeldSQL = `
SELECT held_id AS number, topic AS name, topic, message_id AS id, key, type, CASE action WHEN 'discarded' THEN 'discarded' ELSE 'published' END AS state,
    reason, error, 0 AS attempts, at AS since, '' AS owner, substring(headers->>'traceparent' FROM '^[0-9a-f]{2}-([0-9a-f]{32})-') AS trace_id,
    false AS needs_person, false AS open, '' AS needs_state, at AS needs_since, erased, at AS revised_at, NULL::timestamptz AS touched_at,
    '' AS cause, '' AS reference, '' AS source, false AS due,
    false AS accepted, false AS local, false AS in_flight, false AS reported, false AS hook_due, NULL::timestamptz AS in_flight_until
FROM postroom.held_original o
WHERE NOT EXISTS (SELECT FROM postroom.held_places(ARRAY[o.held_id]))
    AND NOT EXISTS (SELECT FROM postroom.held_original n WHERE n.held_id = o.held_id AND n.id > o.id OFFSET 0)`

// All implements [cases.Source].
func (FormerlyHeld) All() cases.Selection { return cases.Table(state.KindHeld, formerlyHeldSQL) }

// StampedTables implements [cases.Source].
func (FormerlyHeld) StampedTables() []string { return nil }

// Lock implements [cases.Source]. These cases allow no action, so it locks nothing.
func (FormerlyHeld) Lock(_ *session.Tx, refs []cases.Ref, change func([]cases.Ref) error) error {
	return change(refs)
}

// MarkAlerted implements [cases.Source]. None of these cases needs a person.
func (FormerlyHeld) MarkAlerted(*session.Tx, int) ([]cases.Alerted, error) { return nil, nil }

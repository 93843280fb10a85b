package onceadmin

import (
	"slices"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

// An ID names an operation or, if Conflict is not 0, one of its conflicts.
type ID struct {
	Name, Key string
	Conflict  int64
}

// IDOf names the operation or conflict of a row.
func IDOf(r cases.Row) ID { return ID{Name: r.Name, Key: r.ID, Conflict: r.Ref.Number()} }

// A Doubt says why it is not known whether something was a cause.
type Doubt string

// The doubts.
const (
	NoDoubt Doubt = ""
	// DoubtBatch: a batch handler named no cause.
	DoubtBatch Doubt = "batch"
	// DoubtOverflow: the operation has more than oncestore.MaxCauses causes.
	DoubtOverflow Doubt = "overflow"
	// DoubtUntraced: it was stored without its causes.
	DoubtUntraced Doubt = "untraced"
)

// An Effect is an operation or a conflict that a cause led to, or may have.
type Effect struct {
	ID
	Doubt Doubt
	// Source is the id of the message or task that was the cause, if it is known.
	Source string
	// Consumer is set only by [UntracedFrom].
	Consumer string
}

// columns returns the names and the keys of ids, as two arguments of a statement.
func columns(ids []ID) (names, keys pq.StringArray) {
	names, keys = make(pq.StringArray, len(ids)), make(pq.StringArray, len(ids))
	for i, id := range ids {
		names[i], keys[i] = id.Name, id.Key
	}
	return names, keys
}

func tagArray(tags []tag.Tag) pq.Int64Array {
	list := make(pq.Int64Array, len(tags))
	for i, t := range tags {
		list[i] = int64(t)
	}
	return list
}

// A task has no topic, and its name is found whatever the topic.
const effectsSQL = `
SELECT name, key, conflict, message_id AS source,
    CASE WHEN sure THEN '' WHEN cause = $4 THEN 'overflow' ELSE 'untraced' END AS doubt FROM (
    SELECT * FROM postroom.operation_cause WHERE cause = ANY ($1::bigint[]) AND ($3 = '' OR topic IN ($3, ''))
    UNION ALL
    SELECT * FROM postroom.operation_cause WHERE key_hash = ANY ($2::bigint[]) AND $3 IN ('', topic)) c
UNION ALL
SELECT c.name, c.key, c.conflict, '', 'batch'
FROM (SELECT DISTINCT batch FROM postroom.operation_batch WHERE members && ($1::bigint[] || $2::bigint[])) b,
    LATERAL (SELECT * FROM postroom.operation_cause WHERE cause = b.batch AND $3 IN ('', topic) OFFSET 0) c
LIMIT $5`

// Effects returns up to limit of what these causes, or causes with these keys, led to. One may come several times.
// A topic that is not empty leaves out other topics' messages.
func Effects(tx *session.Tx, causes, keys []tag.Tag, topic string, limit int) ([]Effect, error) {
	return session.All[Effect](tx, effectsSQL, tagArray(causes), tagArray(keys), topic, int64(tag.Overflow), limit)
}

const sourcesSQL = `
SELECT DISTINCT c.message_id FROM unnest($1::text[], $2::text[]) o (name, key),
    LATERAL (SELECT * FROM postroom.operation_cause c WHERE c.name = o.name AND c.key = o.key OFFSET 0) c
WHERE c.message_id <> '' ORDER BY 1`

// Sources returns the messages and tasks that are known to have led to these operations.
func Sources(tx *session.Tx, ids []ID) ([]string, error) {
	names, keys := columns(ids)
	return session.All[string](tx, sourcesSQL, names, keys)
}

const withKeySQL = `
SELECT name, key FROM postroom.operation WHERE key = $1
UNION SELECT o.name, x.new_key FROM postroom.operation o, LATERAL (
    SELECT new_key FROM postroom.operation_conflict x WHERE x.name = o.name AND x.key = o.key AND new_key IS NOT NULL OFFSET 0) x
WHERE o.key = $1`

// WithKey returns the operations that have this key, and those that a person made of their conflicts.
func WithKey(tx *session.Tx, key string) ([]ID, error) {
	return session.All[ID](tx, withKeySQL, key)
}

const splitsSQL = `
SELECT o.name, x.new_key AS key FROM unnest($1::text[], $2::text[]) o (name, key), LATERAL (
    SELECT * FROM postroom.operation_conflict x WHERE x.name = o.name AND x.key = o.key OFFSET 0) x
WHERE x.new_key IS NOT NULL AND x.source = '' AND coalesce(x.origin, '') = ''`

// Splits returns the operations that a person made of these operations' conflicts, where those have no cause of their own.
func Splits(tx *session.Tx, ids []ID) ([]ID, error) {
	names, keys := columns(ids)
	return session.All[ID](tx, splitsSQL, names, keys)
}

const eraseConflictsSQL = `
UPDATE postroom.operation_conflict SET input = NULL, baggage = NULL, erased_at = clock_timestamp() WHERE id = ANY ($1::bigint[]) AND erased_at IS NULL RETURNING id`

// EraseConflicts removes the inputs of conflicts, leaves their operations, and returns those that had one.
func EraseConflicts(tx *session.Tx, ids []int64) ([]int64, error) {
	return session.All[int64](tx, eraseConflictsSQL, pq.Int64Array(ids))
}

const (
	namedOperationsSQL = operationsSQL + ` WHERE (name, key) IN (SELECT * FROM unnest($1::text[], $2::text[]))`
	// Content can also arrive after an erasure: a conflict, or a webhook's response.
	erasableOperationsSQL = namedOperationsSQL + `
AND (o.erased_at IS NULL OR o.response <> '' OR o.result IS NOT NULL OR o.baggage IS NOT NULL
    OR EXISTS (SELECT FROM postroom.operation_conflict x WHERE x.name = o.name AND x.key = o.key AND x.erased_at IS NULL OFFSET 0)
    OR EXISTS (SELECT FROM postroom.operation_event x WHERE x.name = o.name AND x.key = o.key AND (x.response <> '' OR x.result IS NOT NULL) OFFSET 0))`

	namedConflictsSQL    = conflictsSQL + ` WHERE c.id = ANY ($1::bigint[])`
	erasableConflictsSQL = namedConflictsSQL + ` AND erased_at IS NULL`
)

// MaxSelected is the most cases that one selection of [Named] or [Erasable] has.
const MaxSelected = 1000

// Named selects these operations and conflicts.
func Named(ids []ID) []cases.Selection { return selections(ids, namedOperationsSQL, namedConflictsSQL) }

// Erasable selects those of ids that have content. An operation stands for its conflicts, which are erased with it.
func Erasable(ids []ID) []cases.Selection {
	among := map[ID]bool{}
	for _, id := range ids {
		among[id] = true
	}
	ids = slices.DeleteFunc(slices.Clone(ids), func(id ID) bool { return id.Conflict != 0 && among[ID{Name: id.Name, Key: id.Key}] })
	return selections(ids, erasableOperationsSQL, erasableConflictsSQL)
}

// selections gives each selection at most [MaxSelected] ids, the operations first.
func selections(ids []ID, operationsStmt, conflictsStmt string) (list []cases.Selection) {
	var (
		operations []ID
		conflicts  pq.Int64Array
	)
	for _, id := range ids {
		if id.Conflict == 0 {
			operations = append(operations, id)
		} else {
			conflicts = append(conflicts, id.Conflict)
		}
	}
	for chunk := range slices.Chunk(operations, MaxSelected) {
		names, keys := columns(chunk)
		list = append(list, cases.Few(state.KindOperation, operationsStmt, names, keys))
	}
	for chunk := range slices.Chunk(conflicts, MaxSelected) {
		list = append(list, cases.Few(state.KindConflict, conflictsStmt, chunk))
	}
	return list
}

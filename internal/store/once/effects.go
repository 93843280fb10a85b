package oncestore

import (
	"context"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/wire/tag"
)

// An ID names an operation or, if Conflict is not 0, one of its conflicts.
type ID struct {
	Name, Key string
	Conflict  int64
}

// A Doubt says why it is not known whether something was a cause.
type Doubt string

// The doubts.
const (
	NoDoubt Doubt = ""
	// DoubtBatch: a batch handler named no cause.
	DoubtBatch Doubt = "batch"
	// DoubtOverflow: the operation has more than [MaxCauses] causes.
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
	// Consumer is set only by [Store.UntracedFrom].
	Consumer string
}

func selectAll[T any](ctx context.Context, s *Store, tx *sqlx.Tx, stmt string, args ...any) (rows []T, err error) {
	err = tx.SelectContext(ctx, &rows, s.sql(stmt), args...)
	return rows, err
}

// Columns returns the names and the keys of ids, as two arguments of a statement.
func Columns(ids []ID) (names, keys pq.StringArray) {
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
func (s *Store) Effects(ctx context.Context, tx *sqlx.Tx, causes, keys []tag.Tag, topic string, limit int) ([]Effect, error) {
	return selectAll[Effect](ctx, s, tx, effectsSQL, tagArray(causes), tagArray(keys), topic, int64(tag.Overflow), limit)
}

const sourcesSQL = `
SELECT DISTINCT c.message_id FROM unnest($1::text[], $2::text[]) o (name, key),
    LATERAL (SELECT * FROM postroom.operation_cause c WHERE c.name = o.name AND c.key = o.key OFFSET 0) c
WHERE c.message_id <> '' ORDER BY 1`

// Sources returns the messages and tasks that are known to have led to these operations.
func (s *Store) Sources(ctx context.Context, tx *sqlx.Tx, ids []ID) ([]string, error) {
	names, keys := Columns(ids)
	return selectAll[string](ctx, s, tx, sourcesSQL, names, keys)
}

const withKeySQL = `
SELECT name, key FROM postroom.operation WHERE key = $1
UNION SELECT o.name, x.new_key FROM postroom.operation o, LATERAL (
    SELECT new_key FROM postroom.operation_conflict x WHERE x.name = o.name AND x.key = o.key AND new_key IS NOT NULL OFFSET 0) x
WHERE o.key = $1`

// WithKey returns the operations that have this key, and those that a person made of their conflicts.
func (s *Store) WithKey(ctx context.Context, tx *sqlx.Tx, key string) ([]ID, error) {
	return selectAll[ID](ctx, s, tx, withKeySQL, key)
}

const splitsSQL = `
SELECT o.name, x.new_key AS key FROM unnest($1::text[], $2::text[]) o (name, key), LATERAL (
    SELECT * FROM postroom.operation_conflict x WHERE x.name = o.name AND x.key = o.key OFFSET 0) x
WHERE x.new_key IS NOT NULL AND x.source = '' AND coalesce(x.origin, '') = ''`

// Splits returns the operations that a person made of these operations' conflicts, where those have no cause of their own.
func (s *Store) Splits(ctx context.Context, tx *sqlx.Tx, ids []ID) ([]ID, error) {
	names, keys := Columns(ids)
	return selectAll[ID](ctx, s, tx, splitsSQL, names, keys)
}

const eraseConflictsSQL = `
UPDATE postroom.operation_conflict SET input = NULL, erased_at = clock_timestamp() WHERE id = ANY ($1::bigint[]) AND erased_at IS NULL RETURNING id`

// EraseConflicts removes the inputs of conflicts, leaves their operations, and returns those that had one.
func (s *Store) EraseConflicts(ctx context.Context, tx *sqlx.Tx, ids []int64) ([]int64, error) {
	return selectAll[int64](ctx, s, tx, eraseConflictsSQL, pq.Int64Array(ids))
}

// Package flowstore is the SQL of package flowtest. It runs only in databases that a test has made for itself.
package flowstore

import (
	"context"
	"encoding/json"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/wire"
)

// A Store is one of Postroom's schemas.
type Store struct {
	DB     pgtx.DB
	Schema pgschema.Name
}

// A lock that a step waits for is the test's own, and is not given up.
var settings = pgtx.Settings{Idle: time.Minute, LockWait: 5 * time.Second, Also: `SET LOCAL jit = off`}

func collect[T any](ctx context.Context, s Store, scan func(pgtx.Row) (T, error), query string, args ...any) (all []T, err error) {
	err = pgtx.Transact(ctx, s.DB, func(tx pgtx.Tx) error {
		if err := settings.Apply(ctx, tx); err != nil {
			return err
		}
		all, err = pgtx.Collect(ctx, tx, scan, s.Schema.SQL(query), args...)
		return err
	})
	return all, err
}

func scanText(row pgtx.Row) (s string, err error) {
	err = row.Scan(&s)
	return s, err
}

// DatabaseName returns the name of the database that db connects to.
func DatabaseName(ctx context.Context, db pgtx.DB) (string, error) {
	names, err := collect(ctx, Store{DB: db}, scanText, `SELECT current_database()::text`)
	if err != nil {
		return "", err
	}
	return names[0], nil
}

const schemasSQL = `SELECT n.nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relname = 'relay_lease' ORDER BY 1`

// Schemas returns Postroom's schemas in a database.
func Schemas(ctx context.Context, db pgtx.DB) ([]Store, error) {
	return collect(ctx, Store{DB: db}, func(row pgtx.Row) (Store, error) {
		name, err := scanText(row)
		if err != nil {
			return Store{}, err
		}
		schema, err := pgschema.Parse(name)
		return Store{db, schema}, err
	}, schemasSQL)
}

// A Message is a row of the outbox.
type Message struct {
	Topic, ID, Type string
	Key, Payload    []byte
	Headers         wire.Headers
	Time            time.Time
}

// revised_at is when a scheduled message was enqueued, so one that is due by then never had to wait.
const takeSQL = `WITH pending AS (DELETE FROM postroom.outbox RETURNING *),
	due AS (DELETE FROM postroom.scheduled WHERE deliver_at <= greatest(revised_at, $1) RETURNING *)
SELECT topic, message_id, coalesce(type, ''), key, key IS NULL, payload, payload IS NULL, coalesce(headers::text, '{}'), at FROM (
	SELECT NULL::timestamptz AS due, seq, topic, message_id, type, key, payload, headers, enqueued_at AS at FROM pending
	UNION ALL SELECT deliver_at, seq, topic, message_id, type, key, payload, headers, now() FROM due) m
ORDER BY due NULLS FIRST, seq`

// Take removes and returns what a relay would publish. No wait ends after agedAt.
func (s Store) Take(ctx context.Context, agedAt time.Time) ([]Message, error) {
	return collect(ctx, s, func(row pgtx.Row) (m Message, err error) {
		var (
			key, payload     []byte
			noKey, noPayload bool
			headers          string
		)
		if err := row.Scan(&m.Topic, &m.ID, &m.Type, &key, &noKey, &payload, &noPayload, &headers, &m.Time); err != nil {
			return m, err
		}
		if !noKey {
			m.Key = append([]byte{}, key...)
		}
		if !noPayload {
			m.Payload = append([]byte{}, payload...)
		}
		err = json.Unmarshal([]byte(headers), &m.Headers)
		return m, err
	}, takeSQL, agedAt)
}

// A Problem is a message or an operation that has not ended well. It converts to flowtest.Problem, which describes it.
type Problem struct{ Kind, Name, ID, Type, Reason, Error string }

const problemsSQL = `
SELECT CASE state WHEN 'dead' THEN 'dead letter' ELSE 'retrying' END, consumer, message_id, type, coalesce(reason, ''), last_error
FROM postroom.parked WHERE closed_at IS NULL AND (state = 'dead' OR state = 'retrying' AND (attempts > 0 OR stalls > 0))
UNION ALL SELECT CASE WHEN state = 'unknown' THEN 'unknown' WHEN attention IS NOT NULL THEN 'needs a person' ELSE 'retrying' END,
	name, key, '', coalesce(attention, ''), CASE WHEN hook_due THEN coalesce((SELECT e.response FROM postroom.operation_event e
		WHERE (e.name, e.key) = (o.name, o.key) ORDER BY e.id DESC LIMIT 1), '') ELSE response END
FROM postroom.operation o WHERE attention IS NOT NULL OR state IN ('unknown', 'retryable_failed') OR hook_due AND checks > 0
UNION ALL SELECT 'needs a person', name, key, '', 'conflict', 'the key came again with another input'
FROM postroom.operation_conflict WHERE decision IS NULL
ORDER BY 1, 2, 3`

// Problems returns those that are open. One that waits for a person has a Reason.
func (s Store) Problems(ctx context.Context) ([]Problem, error) {
	return collect(ctx, s, func(row pgtx.Row) (p Problem, err error) {
		err = row.Scan(&p.Kind, &p.Name, &p.ID, &p.Type, &p.Reason, &p.Error)
		return p, err
	}, problemsSQL)
}

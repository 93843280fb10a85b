package flowstore

import (
	"context"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A Timer is something that is due, or will be.
type Timer struct {
	// Consumer and Row are set for a parked message, and Operation and Key for an operation.
	// Other timers are for the first scheduled message, or for a probe.
	Consumer, Operation, Key string
	Row                      int64
	// Left is how long it is until then, or zero if it is due.
	Left time.Duration
}

// waits is whether a timer was set for later. Then it is due only once Age has reached it, so that a slow test sees the same as a fast one.
const timersSQL = `
SELECT consumer, operation, key, id, CASE WHEN at <= $1 OR at <= now() AND NOT waits THEN 0
	ELSE greatest(ceil(least(extract(epoch FROM at - now()), 9e9) * 1e6)::bigint, 1) * 1000 END FROM (
	SELECT consumer, '' AS operation, '' AS key, id, due_at AS at, due_at > touched_at OR state = 'retrying' AND attempts > forgiven AS waits
	FROM postroom.parked WHERE state IN ('retrying', 'waiting') AND closed_at IS NULL
	UNION ALL SELECT '', name, key, 0, next_at,
		NOT reports AND (checks > 0 OR state NOT IN ('succeeded', 'permanent_failed') AND next_at > changed_at)
	FROM postroom.operation WHERE NOT local
	UNION ALL SELECT '', '', '', 0, unnest(ARRAY[probe_at, new_key_probe_at, lapses_at]), true FROM postroom.operation_outage
	UNION ALL SELECT '', '', '', 0, min(deliver_at), true FROM postroom.scheduled) t
WHERE isfinite(at) ORDER BY at, id, operation, key`

// Timers returns them with the earliest first. No wait ends after agedAt.
func (s Store) Timers(ctx context.Context, agedAt time.Time) ([]Timer, error) {
	return collect(ctx, s, func(row pgtx.Row) (t Timer, err error) {
		err = row.Scan(&t.Consumer, &t.Operation, &t.Key, &t.Row, &t.Left)
		return t, err
	}, timersSQL, agedAt)
}

// The catalog names the columns, so that none is forgotten. Headers hold a message's own time and its deadline.
const (
	ageColumnsSQL = `SELECT string_agg(stmt, ';'), now() FROM (
	SELECT format('UPDATE %s SET %s', attrelid::regclass, string_agg(format('%1$I = %1$I - %2$L::interval', attname, $1::text), ', ')) AS stmt
	FROM pg_attribute WHERE atttypid = 'timestamptz'::regtype AND NOT attisdropped AND attrelid = ANY (ARRAY[
		'postroom.scheduled', 'postroom.parked', 'postroom.operation', 'postroom.operation_outage', 'postroom.budget']::regclass[])
	GROUP BY attrelid) s`
	ageHeadersSQL = `WITH scheduled AS (
	UPDATE postroom.scheduled SET headers = jsonb_set(headers::jsonb, '{ce_deadline}', to_jsonb((headers->>'ce_deadline')::timestamptz - $1::text::interval))::json
	WHERE headers->>'ce_deadline' IS NOT NULL)
UPDATE postroom.parked SET headers = (
	SELECT jsonb_agg(CASE WHEN name IN ('ce_time', 'ce_deadline') AND value ~ '^\d{4}-\d\d-\d\dT'
		THEN jsonb_set(h, '{value}', to_jsonb(encode(convert_to(to_jsonb(value::timestamptz - $1::text::interval) #>> '{}', 'UTF8'), 'base64')))
		ELSE h END ORDER BY n)
	FROM jsonb_array_elements(headers::jsonb) WITH ORDINALITY e (h, n),
		encode(decode(h->>'name', 'base64'), 'escape') name, encode(decode(h->>'value', 'base64'), 'escape') value)
WHERE closed_at IS NULL AND headers::text LIKE '[{%'`
)

// Age moves the times of all waiting work back by d, which to that work is the same as d passing. It returns when it did.
func (s Store) Age(ctx context.Context, d time.Duration) (at time.Time, err error) {
	interval := fmt.Sprintf("%d microseconds", d.Microseconds())
	err = pgtx.Transact(ctx, s.DB, func(tx pgtx.Tx) error {
		if err := settings.Apply(ctx, tx); err != nil {
			return err
		}
		var updates string
		if err := tx.QueryRow(ctx, s.Schema.SQL(ageColumnsSQL), interval).Scan(&updates, &at); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, updates); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, s.Schema.SQL(ageHeadersSQL), interval)
		return err
	})
	return at, err
}

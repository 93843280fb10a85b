// Package filler fills a schema with as many rows as a troubled production database has, for
// benchmarks of the operator's side. It writes them directly, and gathers no statistics.
package filler

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
)

// Variable sets the number of inbox rows in benchmarks. The full size is 10000000.
const Variable = "POSTROOM_BENCH_ROWS"

// Rows returns the number in [Variable], or 100,000.
func Rows() (int, error) {
	text := os.Getenv(Variable)
	if text == "" {
		return 100_000, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1000 {
		return 0, fmt.Errorf("%s is %q; give a number of at least 1000", Variable, text)
	}
	return n, nil
}

// Things that exist at any size from 1,000 rows.
const (
	// DeadRef is a dead letter with a long queue behind it. Its message id is DeadID, and its key DeadKey.
	DeadRef = "parked:1"
	DeadID  = "00000000-0000-7000-8000-000000000001"
	DeadKey = "account-1"
	// HeldRef is a refused message with a long queue behind it.
	HeldRef = "held:1"
	// OperationRef is an unknown operation that DeadID asked for.
	OperationRef = "operation:charge@order:1"
	ConflictRef  = "conflict:1"
)

const (
	messageID = `('00000000-0000-7000-8000-' || lpad(to_hex(n), 12, '0'))`
	consumer  = `(ARRAY['billing', 'mail', 'search', 'shipping'])[1 + (n - 1) % 4]`
	payload   = `convert_to(json_build_object('order_id', 'ORD-' || n, 'total_cents', n % 50000, 'note', repeat(md5(n::text), 6))::text, 'UTF8')`
	series    = ` FROM generate_series($1::integer, $2::integer) n`

	parked = `INSERT INTO postroom.parked (consumer, message_id, topic, partition, record_offset, record_time, message_time, type, digest,
    scope_id, replay_id, lane, state, holds, reason, attempts, dead_at, owner, trace_id, cause, last_error, key, headers, payload) `
)

// Each step makes one row for each share of the inbox's rows.
var steps = []struct {
	share int
	stmt  string
}{
	{1, `INSERT INTO postroom.inbox (handled_at, message_time, kept_from, digest, consumer_id, scope_id, replay_id, version, id)
SELECT now(), now() - interval '1 second', date_trunc('second', now()), n, 1 + (n - 1) % 4, 1 + (n - 1) % 4, 0, 1,
    decode('00' || '00000000000070008000' || lpad(to_hex(n), 12, '0'), 'hex')` + series},

	{100, parked + `SELECT ` + consumer + `, ` + messageID + `, 'orders', n % 12, n, now(), now(), 'order.placed', n, 1 + (n - 1) % 4, 0,
    md5(n::text)::uuid, 'dead', true, (ARRAY['attempts', 'permanent', 'undecodable'])[1 + n % 3], 3, now(), 'payments', md5(n::text),
    'table ' || chr(97 + n % 17) || ' has no row for order #', 'table ' || chr(97 + n % 17) || ' has no row for order ' || n,
    convert_to('account-' || n, 'UTF8'), '[{"name": "Y2VfdHlwZQ==", "value": "b3JkZXIucGxhY2Vk"}]', ` + payload + series},
	{100, `INSERT INTO postroom.inbox_key (lane, consumer, topic) SELECT md5(n::text)::uuid, ` + consumer + `, 'orders'` + series},
	{100, `INSERT INTO postroom.parked_attempt (parked_id, attempt, wait, code, trace_id, error)
SELECT n, a, CASE WHEN a < 3 THEN interval '1 second' END, '', '', 'no row for order ' || n` + series + `, generate_series(1, 3) a`},
	{200, parked + `SELECT 'billing', 'queued-' || n, 'orders', 1, n, now(), now(), 'order.placed', n, 1, 0,
    md5('1')::uuid, 'queued', true, NULL, 0, NULL, 'payments', '', '', '', 'account-1', '[]', ` + payload + series},

	{10, `INSERT INTO postroom.outbox (topic, message_id, type, key, payload)
SELECT 'orders', 'pending-' || n, 'order.placed', convert_to('buyer-' || n, 'UTF8'), ` + payload + series},
	{200, `INSERT INTO postroom.held (id, slot, enqueued_at, refusals, refused, gate, reason, error, topic, message_id, key, payload)
SELECT n, 7, now(), (n = 1)::integer, n = 1, 'key', CASE n WHEN 1 THEN 'too_large' ELSE 'behind' END,
    CASE n WHEN 1 THEN 'the message is too large' END, 'images', 'image-' || n, 'album-1', ` + payload + series},

	{20, `INSERT INTO postroom.operation (name, key, state, fingerprint, input, response, cause, attempts, in_doubt, attention, attention_at, source, retention)
SELECT 'charge', 'order:' || n, CASE n % 50 WHEN 1 THEN 'unknown' ELSE 'succeeded' END, sha256(n::text::bytea), ` + payload + `,
    CASE n % 50 WHEN 1 THEN 'timeout' ELSE '' END, CASE n % 50 WHEN 1 THEN 'ambiguous' ELSE '' END, 1, n % 50 = 1,
    CASE n % 50 WHEN 1 THEN 'unknown' END, CASE n % 50 WHEN 1 THEN now() END, ` + messageID + `, '30 days'` + series},
	{20, `INSERT INTO postroom.operation_event (name, key, from_state, to_state, actor) SELECT 'charge', 'order:' || n, '', 'received', 'caller'` + series},
	{1000, `INSERT INTO postroom.operation_conflict (name, key, fingerprint, input) SELECT 'charge', 'order:' || n, 'other', '{}'` + series},

	{100, `INSERT INTO postroom.audit (who, action, kind, name, subject, ref, why, detail, part_of)
SELECT 'oncall', 'redrive', 'consumer', 'billing', ` + messageID + `, 'parked:' || n, 'fixed', '{"was": "dead"}', nullif(1, n)` + series},
	// At the full size, a week of 20 series.
	{50, `INSERT INTO postroom.stat (minute, kind, name, metric, count)
SELECT date_trunc('minute', now()) - (n / 20) * interval '1 minute', 'consumer', ` + consumer + `,
    (ARRAY['first_success', 'retry_success', 'first_failure', 'retry_failure', 'dead_letter'])[1 + n % 5], n % 100` + series},
}

// Fill puts rows into the inbox of an empty schema, and in proportion: at 10 million rows, 100,000 dead
// letters, 50,000 messages queued behind one of them, a backlog of a million, 50,000 held messages,
// 500,000 operations of which 10,000 are unknown, 10,000 conflicts, and 100,000 audit entries.
// It turns autovacuum off for the schema's tables, as the worst case for a planner.
func Fill(ctx context.Context, db *sqlx.DB, schema pgschema.Name, rows int) error {
	exec := func(stmt string, args ...any) error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
		defer cancel()
		return pgtx.Run(ctx, db, func(tx *sqlx.Tx) error {
			_, err := tx.ExecContext(ctx, schema.SQL(stmt), args...)
			return err
		})
	}
	setup := `SELECT postroom.inbox_scope_of(postroom.inbox_consumer(` + consumer + `), 'orders', 'order.placed', '7 days') FROM generate_series(1, 4) n;`
	for _, table := range []string{"inbox", "parked", "parked_attempt", "inbox_key", "outbox", "held", "operation", "operation_event", "operation_conflict", "audit", "stat"} {
		setup += "ALTER TABLE postroom." + table + " SET (autovacuum_enabled = false);"
	}
	if err := exec(setup); err != nil {
		return fmt.Errorf("fill: %w", err)
	}
	const chunk = 500_000
	for _, step := range steps {
		for from, last := 1, rows/step.share; from <= last; from += chunk {
			if err := exec(step.stmt, from, min(from+chunk-1, last)); err != nil {
				return fmt.Errorf("fill: %.40s: %w", step.stmt, err)
			}
		}
	}
	return nil
}

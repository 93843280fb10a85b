package relaystore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/lib/pq"
)

// One index probe a queue, however many messages wait.
const queuesSQL = `SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off;
WITH RECURSIVE q AS (
	(SELECT topic, gate, slot FROM postroom.held ORDER BY topic, gate, slot LIMIT 1)
	UNION ALL
	SELECT next.* FROM q, LATERAL (
		SELECT topic, gate, slot FROM postroom.held WHERE (topic, gate, slot) > (q.topic, q.gate, q.slot)
		ORDER BY topic, gate, slot LIMIT 1) next)
SELECT topic, gate, slot FROM q WHERE gate <> 'topic'
UNION ALL
(SELECT topic, gate, slot FROM q WHERE gate = 'topic' LIMIT %d)`

// Queues lists the queues that have messages. Of those at topics' gates, whose number nothing bounds,
// it lists at most topics, and reports whether it left some out.
func (t *Term) Queues(ctx context.Context, db Conn, topics int) (queues []Queue, more bool, err error) {
	queues, err = t.queues(ctx, db, queuesSQL, topics+1)
	n := 0
	queues = slices.DeleteFunc(queues, func(q Queue) bool {
		if q.Gate == TopicGate {
			n++
		}
		return q.Gate == TopicGate && n > topics
	})
	return queues, n > topics, err
}

const heldTopicsSQL = `SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off;
WITH RECURSIVE q AS (
	(SELECT topic FROM postroom.held WHERE topic > %s ORDER BY topic LIMIT 1)
	UNION ALL
	SELECT next.* FROM q, LATERAL (SELECT topic FROM postroom.held WHERE topic > q.topic ORDER BY topic LIMIT 1) next)
SELECT topic, 'topic', 0::bigint FROM q LIMIT %d`

// HeldTopics lists the gates of the next n topics, after the one named, that have held messages.
func (t *Term) HeldTopics(ctx context.Context, db Conn, after string, n int) ([]Queue, error) {
	return t.queues(ctx, db, heldTopicsSQL, pq.QuoteLiteral(after), n)
}

const shutSQL = `SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
SELECT topic, 'topic', 0::bigint FROM postroom.paused_topic
UNION ALL
SELECT topic, 'key', slot FROM postroom.held WHERE refused`

// Shut lists the gates that only a person can open: those of paused topics and of refused keys.
func (t *Term) Shut(ctx context.Context, db Conn) ([]Queue, error) {
	return t.queues(ctx, db, shutSQL)
}

func (t *Term) queues(ctx context.Context, db Conn, stmt string, literals ...any) (queues []Queue, err error) {
	err = t.each(ctx, db, fmt.Sprintf(t.schema.SQL(stmt), literals...), func(rows *sql.Rows) error {
		var q Queue
		err := rows.Scan(&q.Topic, &q.Gate, &q.Slot)
		queues = append(queues, q)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list held messages: %w", err)
	}
	return queues, nil
}

// Promote moves up to rows due messages to the outbox, and returns how long it is until more are due.
// It commits durably, so that a published message cannot come back and be cancelled.
func (t *Term) Promote(ctx context.Context, db Conn, rows int) (time.Duration, error) {
	var seconds float64
	if err := t.scan(ctx, db, fmt.Sprintf("SELECT %s, %d)", t.call("relay_promote"), rows), &seconds); err != nil {
		return 0, fmt.Errorf("move scheduled messages: %w", err)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

const tidySQL = `DELETE FROM postroom.relay_instance WHERE seen_at < now() - interval '1 hour';
DELETE FROM postroom.held_original WHERE id = ANY (ARRAY(
	SELECT id FROM postroom.held_original WHERE at < now() - interval '30 days' ORDER BY at LIMIT 5000 FOR UPDATE SKIP LOCKED));
SELECT postroom.relay_expire_sent(%s, '%d milliseconds')`

// Tidy removes a batch of what has expired.
func (t *Term) Tidy(ctx context.Context, db Conn, keepSent time.Duration) error {
	if err := t.exec(ctx, db, fmt.Sprintf(t.schema.SQL(tidySQL), t.token, keepSent.Milliseconds())); err != nil {
		return fmt.Errorf("remove expired rows: %w", err)
	}
	return nil
}

// Ring notifies the doorbell's channel.
func (t *Term) Ring(ctx context.Context, db Conn, payload string) error {
	return t.exec(ctx, db, noFsync+"NOTIFY "+pq.QuoteIdentifier(t.Channel)+", "+pq.QuoteLiteral(payload))
}

package relaystore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// This makes one index probe for each queue, however many messages wait.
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

// Queues lists the queues that have messages. Of the topic queues, whose number nothing bounds,
// it lists at most topics, and reports whether it left some out.
func (t *Term) Queues(ctx context.Context, db Conn, topics int) (queues []relaydata.Queue, more bool, err error) {
	queues, err = t.queues(ctx, db, queuesSQL, topics+1)
	n := 0
	queues = slices.DeleteFunc(queues, func(q relaydata.Queue) bool {
		if q.Level == relaydata.TopicLevel {
			n++
		}
		return q.Level == relaydata.TopicLevel && n > topics
	})
	return queues, n > topics, err
}

const heldTopicsSQL = `SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off;
WITH RECURSIVE q AS (
	(SELECT topic FROM postroom.held WHERE topic > %s ORDER BY topic LIMIT 1)
	UNION ALL
	SELECT next.* FROM q, LATERAL (SELECT topic FROM postroom.held WHERE topic > q.topic ORDER BY topic LIMIT 1) next)
SELECT topic, 'topic', 0::bigint FROM q LIMIT %d`

// HeldTopics lists the topic queues of the next n topics, after the one named, that have held messages.
func (t *Term) HeldTopics(ctx context.Context, db Conn, after string, n int) ([]relaydata.Queue, error) {
	return t.queues(ctx, db, heldTopicsSQL, pq.QuoteLiteral(after), n)
}

const blockedSQL = `SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
SELECT topic, 'topic', 0::bigint FROM postroom.paused_topic
UNION ALL
SELECT topic, 'key', slot FROM postroom.held WHERE refused`

// Blocked lists the queues that only a person can release: those of paused topics and of refused keys.
func (t *Term) Blocked(ctx context.Context, db Conn) ([]relaydata.Queue, error) {
	return t.queues(ctx, db, blockedSQL)
}

func (t *Term) queues(ctx context.Context, db Conn, stmt string, literals ...any) (queues []relaydata.Queue, err error) {
	err = t.each(ctx, db, fmt.Sprintf(t.schema.SQL(stmt), literals...), func(rows *sql.Rows) error {
		var q relaydata.Queue
		err := rows.Scan(&q.Topic, &q.Level, &q.Slot)
		queues = append(queues, q)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list held messages: %w", err)
	}
	return queues, nil
}

const readHeldSQL = `SELECT * FROM postroom.relay_read_held(%s, %s, '%s', '%d', '%d', %d, %d)`

// ReadHeld reads a queue from a number on, as far as the first refused message. Nobody can discard
// what it returns until the queue is among [Changes.Returned].
func (t *Term) ReadHeld(ctx context.Context, db Conn, q relaydata.Queue, from int64, rows, bytes int) (Page, error) {
	var p Page
	query := t.statement(readHeldSQL, pq.QuoteLiteral(q.Topic), q.Level, q.Slot, from, rows, bytes)
	if err := t.scan(ctx, db, inBinary(query), &p.Data, &p.End); err != nil {
		return Page{}, fmt.Errorf("read held messages: %w", err)
	}
	return p, nil
}

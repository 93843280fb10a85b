package relaystore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// The previous release stores only partitions, from its heartbeat.
const layoutsSQL = `SELECT topic, coalesce(topic_id, ''), coalesce(placed, partitions),
	(placed = partitions AND incarnation = (SELECT postroom.history_incarnation())) IS NOT TRUE, coalesce(growths, '[]')
FROM postroom.topic_size WHERE topic = ANY (%s::text[])`

// Layouts returns the stored layouts of those topics that have one.
func (t *Term) Layouts(ctx context.Context, db Conn, topics []string) (map[string]relaydata.Layout, error) {
	layouts := map[string]relaydata.Layout{}
	err := t.each(ctx, db, fmt.Sprintf(t.schema.SQL(layoutsSQL), pq.QuoteLiteral(pgtx.Array(topics))), func(rows *sql.Rows) error {
		var (
			topic   string
			l       relaydata.Layout
			growths []byte
		)
		if err := rows.Scan(&topic, &l.TopicID, &l.Partitions, &l.Unconfirmed, &growths); err != nil {
			return err
		}
		err := json.Unmarshal(growths, &l.Growths)
		layouts[topic] = l
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the topics' partition counts: %w", err)
	}
	return layouts, nil
}

// Rows are locked in order of topic, as the heartbeat's trigger does.
const saveLayoutsSQL = noFsync + `SELECT postroom.relay_check(%s, true);
INSERT INTO postroom.topic_size (topic, partitions, placed, topic_id, growths, incarnation)
SELECT key, (value->>'partitions')::integer, (value->>'partitions')::integer, value->>'topic_id', value->'growths',
	(SELECT postroom.history_incarnation())
FROM jsonb_each(%s) ORDER BY key
ON CONFLICT (topic) DO UPDATE
SET placed = excluded.placed, topic_id = excluded.topic_id, growths = excluded.growths, incarnation = excluded.incarnation`

// SaveLayouts stores topics' layouts.
func (t *Term) SaveLayouts(ctx context.Context, db Conn, layouts map[string]relaydata.Layout) error {
	encoded, err := json.Marshal(layouts)
	if err == nil {
		err = t.exec(ctx, db, t.statement(saveLayoutsSQL, pq.QuoteLiteral(string(encoded))))
	}
	if err != nil {
		return fmt.Errorf("store the topics' partition counts: %w", err)
	}
	return nil
}

// Invariant KeyOrder: the newest go first, so that no message is at an earlier level than a later one if the term ends.
const mergeQueuesSQL = noFsync + `DO $$ BEGIN PERFORM postroom.relay_check(%[1]s, true); END $$;
WITH moved AS (
	UPDATE postroom.held SET gate = 'topic', slot = 0 WHERE topic = %[2]s AND gate = 'partition' AND (slot, id) >= (
		SELECT slot, id FROM (
			SELECT slot, id FROM postroom.held WHERE topic = %[2]s AND gate = 'partition' ORDER BY slot DESC, id DESC LIMIT %[3]d) newest
		ORDER BY slot, id LIMIT 1)
	RETURNING 1)
SELECT count(*) FROM moved`

const mergeRows = 5000

// MergeQueues moves the messages of a topic's partition queues to its topic queue, a batch in each transaction.
func (t *Term) MergeQueues(ctx context.Context, db Conn, topic string) error {
	for moved := 1; moved > 0; {
		if err := t.scan(ctx, db, t.statement(mergeQueuesSQL, pq.QuoteLiteral(topic), mergeRows), &moved); err != nil {
			return fmt.Errorf("move the held messages of a topic whose partition count has changed: %w", err)
		}
	}
	return nil
}

// Package peer holds the relays and consumers that Postroom is measured against.
package peer

import (
	"context"
	"database/sql"
	"time"

	"github.com/lib/pq"
	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/wire"
)

// poll is how long a peer rests when it finds nothing.
const poll = 2 * time.Millisecond

// HandWrittenTable returns the statement that creates the table of [HandWrittenRelay].
func HandWrittenTable(table string) string {
	return `CREATE TABLE ` + table + ` (seq bigserial PRIMARY KEY, message_id uuid NOT NULL,
		topic text NOT NULL, type text NOT NULL, key bytea, payload bytea)`
}

// HandWrittenRelay is the usual polling relay: lock a batch, write it, delete it, commit.
func HandWrittenRelay(ctx context.Context, db *sql.DB, broker, table string) error {
	const batch = 2000
	writer := &kafka.Writer{
		Addr: kafka.TCP(broker), Balancer: &kafka.Murmur2Balancer{}, RequiredAcks: kafka.RequireAll,
		BatchSize: batch, BatchBytes: 1_000_000, BatchTimeout: time.Millisecond,
	}
	defer writer.Close()
	for {
		n, err := relayBatch(ctx, db, writer, table, batch)
		if err != nil {
			return err
		}
		if n == 0 && !wait.Sleep(ctx, poll) {
			return nil
		}
	}
}

func relayBatch(ctx context.Context, db *sql.DB, writer *kafka.Writer, table string, batch int) (int, error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer tx.Rollback()
	rows, err := tx.QueryContext(ctx, `SELECT seq, message_id, topic, type, key, payload FROM `+table+`
		ORDER BY seq LIMIT $1 FOR UPDATE SKIP LOCKED`, batch)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	var (
		seqs     []int64
		messages []kafka.Message
	)
	for rows.Next() {
		var (
			seq           int64
			id, eventType []byte
			m             kafka.Message
		)
		if err := rows.Scan(&seq, &id, &m.Topic, &eventType, &m.Key, &m.Value); err != nil {
			return 0, err
		}
		m.Headers = []kafka.Header{{Key: wire.MessageID, Value: id}, {Key: wire.Type, Value: eventType}}
		seqs, messages = append(seqs, seq), append(messages, m)
	}
	if err := rows.Err(); err != nil || len(seqs) == 0 {
		return 0, err
	}
	if err := writer.WriteMessages(ctx, messages...); err != nil {
		return 0, err
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM `+table+` WHERE seq = ANY ($1)`, pq.Array(seqs)); err != nil {
		return 0, err
	}
	return len(seqs), tx.Commit()
}

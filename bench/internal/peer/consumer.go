package peer

import (
	"context"
	"hash/crc32"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/wire"
)

// A Consumer turns the records of a topic into effects, until its context ends.
type Consumer struct {
	DB                   *sqlx.DB
	Broker, Topic, Group string
	// Seen names a table with the one column id, a uuid and the primary key.
	Seen   string
	Effect func(ctx context.Context, tx *sqlx.Tx, payload []byte) error
}

// Loop is the usual hand-written consumer: one transaction and one offset commit for each message.
func (c Consumer) Loop(ctx context.Context) error {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{c.Broker}, Topic: c.Topic, GroupID: c.Group,
		MaxWait: 500 * time.Millisecond, QueueCapacity: 1000, ReadLagInterval: -1,
	})
	defer reader.Close()
	claim := `INSERT INTO ` + c.Seen + ` (id) VALUES ($1) ON CONFLICT DO NOTHING`
	for {
		m, err := reader.FetchMessage(ctx)
		if err != nil {
			return err
		}
		err = pgtx.Run(ctx, c.DB, func(tx *sqlx.Tx) error {
			result, err := tx.ExecContext(ctx, claim, messageID(m))
			if err != nil {
				return err
			}
			if n, err := result.RowsAffected(); err != nil || n == 0 {
				return err
			}
			return c.Effect(ctx, tx, m.Value)
		})
		if err != nil {
			return err
		}
		if err := reader.CommitMessages(ctx, m); err != nil {
			return err
		}
	}
}

func messageID(m kafka.Message) string {
	for _, h := range m.Headers {
		if h.Key == wire.MessageID || h.Key == "id" { // the second is Debezium's
			return string(h.Value)
		}
	}
	return ""
}

// Unguarded writes the effects as a shared commit does, 100 to a transaction on 8 connections,
// but keeps neither ids nor offsets.
func (c Consumer) Unguarded(ctx context.Context) error {
	const workers, batch = 8, 100
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Broker), kgo.ConsumeTopics(c.Topic))
	if err != nil {
		return err
	}
	defer client.Close()
	group, ctx := errgroup.WithContext(ctx)
	var lanes [workers]chan []byte
	for i := range lanes {
		lane := make(chan []byte, 50*batch)
		lanes[i] = lane
		group.Go(func() error {
			for first := range lane {
				err := pgtx.Run(ctx, c.DB, func(tx *sqlx.Tx) error {
					err := c.Effect(ctx, tx, first)
					for n := 1; err == nil && n < batch && len(lane) > 0; n++ {
						err = c.Effect(ctx, tx, <-lane)
					}
					return err
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	for ctx.Err() == nil {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
			if ctx.Err() != nil {
				return
			}
			select {
			case lanes[crc32.ChecksumIEEE(r.Key)%workers] <- r.Value:
			case <-ctx.Done():
			}
		})
	}
	for _, lane := range lanes {
		close(lane)
	}
	return group.Wait()
}

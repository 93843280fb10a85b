package peer

import (
	"context"
	"errors"
	"hash/crc32"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/wire"
)

// workers is how many transactions a peer runs at once, as Postroom does by default.
const workers = 8

// A Loop is the consumer that a careful engineer writes by hand. Each message has a transaction that stores its id
// and its effect. Keys run side by side, and each key's messages in order.
type Loop struct {
	Pool                 *pgxpool.Pool
	Broker, Topic, Group string
	// Seen names a table with the one column id, a uuid and the primary key.
	Seen   string
	Effect func(ctx context.Context, tx pgx.Tx, payload []byte) error
}

// Run consumes until ctx ends.
func (l Loop) Run(ctx context.Context) error {
	const pollSize = 5000 // large, so that workers seldom wait for the last of a poll
	client, err := kgo.NewClient(kgo.SeedBrokers(l.Broker), kgo.ConsumeTopics(l.Topic), kgo.ConsumerGroup(l.Group),
		kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll())
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()
	group, ctx := errgroup.WithContext(ctx)
	// Offsets are committed after each poll, but the next poll does not wait for that.
	applied := make(chan struct{}, 1)
	group.Go(func() error {
		for range applied {
			if err := client.CommitMarkedOffsets(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		defer close(applied)
		for {
			fetches := client.PollRecords(ctx, pollSize)
			records := fetches.Records()
			if err := errors.Join(fetches.Err(), l.applyAll(ctx, records)); err != nil {
				return err
			}
			client.MarkCommitRecords(records...)
			client.AllowRebalance()
			select {
			case applied <- struct{}{}:
			default:
			}
		}
	})
	return group.Wait()
}

// applyAll gives each key to the next free worker. Hashing keys to workers would leave some idle.
func (l Loop) applyAll(ctx context.Context, records []*kgo.Record) error {
	byKey := map[string][]*kgo.Record{}
	for _, r := range records {
		byKey[string(r.Key)] = append(byKey[string(r.Key)], r)
	}
	keys := make(chan []*kgo.Record, len(byKey))
	for _, ofKey := range byKey {
		keys <- ofKey
	}
	close(keys)
	claim := `INSERT INTO ` + l.Seen + ` (id) VALUES ($1) ON CONFLICT DO NOTHING`
	var group errgroup.Group
	for range min(workers, len(byKey)) {
		group.Go(func() error {
			for ofKey := range keys {
				for _, r := range ofKey {
					if err := l.apply(ctx, claim, r); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// apply stops between messages, since pgx pays for watching a context in every statement.
func (l Loop) apply(ctx context.Context, claim string, r *kgo.Record) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	return pgx.BeginFunc(ctx, l.Pool, func(tx pgx.Tx) error {
		claimed, err := tx.Exec(ctx, claim, messageID(r))
		if err != nil || claimed.RowsAffected() == 0 {
			return err
		}
		return l.Effect(ctx, tx, r.Value)
	})
}

func messageID(r *kgo.Record) string {
	for _, h := range r.Headers {
		if h.Key == wire.MessageID || h.Key == "id" { // the second is Debezium's
			return string(h.Value)
		}
	}
	return ""
}

// Unguarded writes a topic's effects as a shared commit does, 100 to a transaction, but keeps neither ids nor offsets.
func Unguarded(ctx context.Context, db *sqlx.DB, broker, topic string, effect func(context.Context, *sqlx.Tx, []byte) error) error {
	const batch = 100
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumeTopics(topic))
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
				err := pgtx.Run(ctx, db, func(tx *sqlx.Tx) error {
					err := effect(ctx, tx, first)
					for n := 1; err == nil && n < batch && len(lane) > 0; n++ {
						err = effect(ctx, tx, <-lane)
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

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
)

// One partition becomes four while the consumer is 1,000 behind. Another relay takes over, and the topic grows again while none runs.
func TestKeyOrder_PartitionsAreAdded(t *testing.T) {
	t.Parallel()
	const keys = 40
	site, db := kafkatest.SharedSite(t), withEffects(testenv.DB(t))
	topic, sent := site.Topic(1), 0
	box, err := outbox.New(outbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	enqueue := func(msgs ...outbox.Message) {
		db.InTx(func(tx *sqlx.Tx) error { return box.Enqueue(t.Context(), tx, msgs...) })
	}
	publish := func(n int, due time.Time) {
		msgs := make([]outbox.Message, n)
		for i := range msgs {
			msgs[i] = outbox.Message{Topic: topic, Key: fmt.Append(nil, sent%keys), Payload: fmt.Append(nil, sent), DeliverAt: due}
			sent++
		}
		enqueue(msgs...)
		awaitRow(t, db, `migration WHERE version = 1 AND NOT EXISTS (
			SELECT FROM postroom.scheduled UNION ALL SELECT FROM postroom.outbox UNION ALL SELECT FROM postroom.held)`)
	}
	startRelay := func() (stop func()) {
		publisher, err := site.Client.Publisher(kafkaio.PublisherConfig{})
		testenv.Must(t, err)
		r, err := relay.New(db.Connector, publisher, relay.Config{Schema: db.Schema, Logger: testenv.Logger(t), PollInterval: 10 * time.Millisecond})
		testenv.Must(t, err)
		return testenv.Go(t, r.Run)
	}
	grow := func(partitions int) {
		answers, err := site.Admin.UpdatePartitions(t.Context(), partitions, topic)
		testenv.Must(t, errors.Join(err, answers.Error()))
		awaitEnds(site, topic, func(ends map[int32]kadm.ListedOffset) bool { return len(ends) == partitions })
	}

	stop := startRelay()
	publish(1000, time.Time{})
	grow(4)
	testenv.Eventually(t, "the relay to take up the new count", func() bool {
		enqueue(outbox.Message{Topic: site.Topic(1)}) // a new topic has it look up all of them
		return db.Int(`SELECT count(*) FROM postroom.topic_size WHERE placed = 4`) == 1
	})
	publish(400, time.Time{})
	stopSuccessor := startRelay()
	stop()
	publish(200, time.Now())
	stopSuccessor()
	grow(7)
	startRelay()
	publish(200, time.Time{})

	for range 2 {
		in, err := inbox.New(db.DB, "billing", inbox.Config{Schema: db.Schema, Logger: testenv.Logger(t), SharedCommit: true, PollInterval: 25 * time.Millisecond})
		testenv.Must(t, err)
		in.Handle(inbox.Route{Topic: topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			_, err := tx.ExecContext(ctx, db.SQL(`INSERT INTO postroom.effect (key, number) VALUES ($1, $2)`), string(m.Key), string(m.Payload))
			return err
		})
		source := site.Client.Source(kafkaio.SourceConfig{Group: site.Group})
		testenv.Go(t, func(ctx context.Context) error { return in.Run(ctx, source) })
	}
	awaitRow(t, db, `effect HAVING count(*) = `+strconv.Itoa(sent))
	if late := db.Int(`SELECT count(*) FROM (SELECT number - lag(number) OVER (PARTITION BY key ORDER BY n) AS step FROM postroom.effect) e
		WHERE step <> $1`, keys); late > 0 {
		t.Errorf("%d of %d messages took effect out of order", late, sent)
	}

	java := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	for _, r := range testenv.Read(t, testenv.Brokers(t), topic, func(records []*kgo.Record) bool { return len(records) >= sent }) {
		if number, _ := strconv.Atoi(string(r.Value)); number >= sent-200 && int(r.Partition) != java.Partition(r, 7) {
			t.Fatalf("key %s is in partition %d, where Java's client would not put it", r.Key, r.Partition)
		}
	}
}

package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func Example() {
	env := testenv.NewExample(`CREATE TABLE invoice (order_id text)`).WithKafka("orders")
	defer env.Close()
	db := env.DB().DB // as from pgio.Open
	brokers := []string{os.Getenv("KAFKA_BROKERS")}
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	source := kafka.Source(kafkaio.SourceConfig{})

	run := func(ctx context.Context) error {
		// snippet: run
		in, err := inbox.New(db, "billing", inbox.Config{})
		if err != nil {
			return err
		}
		in.Handle(inbox.Route{Topic: "orders", Type: "order.placed"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO invoice (order_id) VALUES ($1)`, string(m.Key))
			return err
		})
		return in.Run(ctx, source)
		// snippet: end
	}
	defer testenv.Go(env, run)()

	// Kafka holds the first order twice.
	producer, err := kgo.NewClient(kgo.SeedBrokers(brokers...))
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()
	for _, id := range []string{"order.placed:1", "order.placed:1", "order.placed:2"} {
		testenv.Must(env, producer.ProduceSync(context.Background(), &kgo.Record{Topic: "orders", Key: []byte(id[len("order.placed:"):]),
			Headers: []kgo.RecordHeader{{Key: "message_id", Value: []byte(id)}, {Key: "ce_type", Value: []byte("order.placed")}}}).FirstErr())
	}
	testenv.Eventually(env, "all three are handled", func() bool {
		lag, err := kafka.Lag(context.Background(), "billing", "orders")
		return err == nil && len(lag) == 1 && lag[0].Committed == 3
	})
	var invoices []string
	err = db.Select(&invoices, `SELECT order_id FROM invoice ORDER BY 1`)
	fmt.Println(invoices, err)
	// Output: [1 2] <nil>
}

// exampleInbox returns a consumer in a database of its own, which has run the statements.
func exampleInbox(statements ...string) (*testenv.Example, *inbox.Inbox) {
	env := testenv.NewExample(statements...)
	in, err := inbox.New(env.DB().DB, "billing", inbox.Config{})
	testenv.Must(env, err)
	return env, in
}

func ExampleRoute() {
	env, in := exampleInbox()
	defer env.Close()
	refund := func(context.Context, *sqlx.Tx, inbox.Message) error { return errors.New("the ledger is away") }

	// snippet: route
	in.Handle(inbox.Route{
		Topic:     "payments",
		Type:      "refund.requested",
		Retry:     retry.Policy{MaxAttempts: 5, MaxElapsed: time.Hour},
		Timeout:   5 * time.Second,
		Retention: inbox.Forever,
	}, refund)
	// snippet: end

	consumer := inboxtest.New(env, in)
	outcome := consumer.Deliver(outbox.Message{Topic: "payments", Type: "refund.requested"})
	for outcome.Result == inbox.Retrying {
		outcome = consumer.Retry()[0]
	}
	fmt.Println(outcome.Result, "after", outcome.Attempt, outcome.Reason)
	// Output: dead after 5 attempts
}

func ExampleInbox_HandleBatch() {
	env, in := exampleInbox(`CREATE TABLE click (page text)`)
	defer env.Close()

	// snippet: batch
	in.HandleBatch(inbox.Route{Topic: "clicks"}, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
		pages := make(pq.StringArray, len(batch))
		for i, m := range batch {
			pages[i] = string(m.Payload)
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO click (page) SELECT unnest($1::text[])`, pages)
		return err
	})
	// snippet: end

	inboxtest.New(env, in).Deliver(outbox.Message{Topic: "clicks", Payload: []byte("/cart")})
	fmt.Println(testenv.All[string](env.DB(), `SELECT page FROM click`))
	// Output: [/cart]
}

func ExampleInbox_Claim() {
	env, in := exampleInbox(`CREATE TABLE invoice (order_id text)`)
	defer env.Close()

	apply := func(ctx context.Context, tx *sqlx.Tx, record inbox.Record) error {
		// snippet: claim
		fresh, err := in.Claim(ctx, tx, record)
		if err != nil || !fresh {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO invoice (order_id) VALUES ($1)`, string(record.Key))
		// snippet: end
		return err
	}

	db := env.DB()
	record := inbox.Record{Topic: "orders", Key: []byte("ORD-1042"), Headers: []inbox.Header{{Name: "message_id", Value: []byte("m-1")}}}
	for range 2 {
		db.InTx(func(tx *sqlx.Tx) error { return apply(context.Background(), tx, record) }) // then commit the offset
	}
	fmt.Println(testenv.All[string](db, `SELECT order_id FROM invoice`))
	// Output: [ORD-1042]
}

func ExampleInbox_Newer() {
	env, in := exampleInbox(`CREATE TABLE product AS SELECT 'SKU-1' AS sku, 0 AS cents`)
	defer env.Close()

	setPrice := func(ctx context.Context, tx *sqlx.Tx, sku string, revision, cents int64) error {
		// snippet: newer
		if newer, err := in.Newer(ctx, tx, "price:"+sku, revision); err != nil || !newer {
			return err
		}
		// snippet: end
		_, err := tx.ExecContext(ctx, `UPDATE product SET cents = $2 WHERE sku = $1`, sku, cents)
		return err
	}

	// Revision 8 overtakes revision 7. In a handler, tx is the handler's.
	db := env.DB()
	db.InTx(func(tx *sqlx.Tx) error { return setPrice(context.Background(), tx, "SKU-1", 8, 1299) })
	db.InTx(func(tx *sqlx.Tx) error { return setPrice(context.Background(), tx, "SKU-1", 7, 999) })
	fmt.Println(db.Int(`SELECT cents FROM product`))
	// Output: 1299
}

func ExampleExtractor() {
	extract := func(m *inbox.Message) error {
		m.ID, m.Type = m.Header("cap-msg-id"), m.Header("cap-msg-name")
		return nil
	}
	cfg := inbox.Config{Extract: extract}

	m := inbox.Message{Record: inbox.Record{Headers: []inbox.Header{
		{Name: "cap-msg-id", Value: []byte("1042")},
		{Name: "cap-msg-name", Value: []byte("order.placed")},
	}}}
	fmt.Println(cfg.Extract(&m), m.ID, m.Type)
	// Output: <nil> 1042 order.placed
}

package inbox_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/retry"
)

// What an application would have at hand.
var (
	db     *sqlx.DB     // from pgio.Open
	source inbox.Source // from kafkaio's Client.Source
)

func Example() {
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
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func ExampleRoute() {
	var (
		in     *inbox.Inbox
		refund inbox.Handler
	)
	// snippet: route
	in.Handle(inbox.Route{
		Topic:     "payments",
		Type:      "refund.requested",
		Retry:     retry.Policy{MaxAttempts: 5, MaxElapsed: time.Hour},
		Timeout:   5 * time.Second,
		Retention: inbox.Forever,
	}, refund)
	// snippet: end
}

func ExampleInbox_HandleBatch() {
	var in *inbox.Inbox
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
}

func ExampleInbox_Claim() {
	var in *inbox.Inbox
	apply := func(ctx context.Context, tx *sqlx.Tx, record inbox.Record) error {
		// snippet: claim
		fresh, err := in.Claim(ctx, tx, record) // for pgx, pass outbox.Pgx(tx)
		if err != nil || !fresh {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO invoice (order_id) VALUES ($1)`, string(record.Key))
		// snippet: end
		return err
	}
	_ = apply // call it in a transaction, and commit that before the offset
}

func ExampleInbox_Newer() {
	var in *inbox.Inbox
	setPrice := func(ctx context.Context, tx *sqlx.Tx, sku string, revision, cents int64) error {
		// snippet: newer
		if newer, err := in.Newer(ctx, tx, "price:"+sku, revision); err != nil || !newer {
			return err
		}
		// snippet: end
		_, err := tx.ExecContext(ctx, `UPDATE product SET cents = $2 WHERE sku = $1`, sku, cents)
		return err
	}
	_ = setPrice // call it from a handler
}

func ExampleExtractor() {
	// snippet: extractor
	extract := func(m *inbox.Message) error {
		m.ID, m.Type = m.Header("cap-msg-id"), m.Header("cap-msg-name")
		return nil
	}
	cfg := inbox.Config{Extract: extract}
	// snippet: end

	m := inbox.Message{Record: inbox.Record{Headers: []inbox.Header{
		{Name: "cap-msg-id", Value: []byte("1042")},
		{Name: "cap-msg-name", Value: []byte("order.placed")},
	}}}
	fmt.Println(cfg.Extract(&m), m.ID, m.Type)
	// Output: <nil> 1042 order.placed
}

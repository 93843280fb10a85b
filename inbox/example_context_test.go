package inbox_test

import (
	"context"
	"log"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/outbox"
)

func Example_correlation() {
	var (
		box *outbox.Outbox
		tx  *sqlx.Tx
		ctx = context.Background()
	)
	// snippet: request
	ctx = outbox.WithCorrelationID(ctx, "checkout-1042")
	ctx = outbox.WithHeader(ctx, "tenant", "north")
	err := box.Enqueue(ctx, tx, outbox.Message{Topic: "orders", Type: "order.placed"})
	// snippet: end
	log.Println(err)
}

func ExampleConfig_propagate() {
	var (
		db  *sqlx.DB
		box *outbox.Outbox
	)
	// snippet: propagate
	in, err := inbox.New(db, "billing", inbox.Config{Propagate: []string{"tenant"}})
	if err != nil {
		log.Fatal(err)
	}
	in.Handle(inbox.Route{Topic: "orders"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		log.Println(outbox.Header(ctx, "tenant"), outbox.CorrelationID(ctx), outbox.CausationID(ctx))
		return box.Enqueue(ctx, tx, outbox.Message{Topic: "invoices", Type: "invoice.issued"}) // it gets all three
	})
	// snippet: end
}

func ExampleConfig_topicPrefix() {
	var db *sqlx.DB
	// snippet: prefix
	box, err := outbox.New(outbox.Config{TopicPrefix: "staging."})
	if err != nil {
		log.Fatal(err)
	}
	in, err := inbox.New(db, "billing", inbox.Config{TopicPrefix: "staging."})
	// snippet: end
	log.Println(box, in, err)
}

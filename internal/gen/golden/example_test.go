package golden_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	events "github.com/postroom/postroom/internal/gen/golden/shop"
	"github.com/postroom/postroom/outbox"
)

func placeOrder(ctx context.Context, tx outbox.Tx, publisher *events.Publisher) error {
	// snippet: publish
	err := publisher.OrderPlaced(ctx, tx, events.OrderPlaced{OrderID: "ORD-1042", TotalCents: 4200},
		outbox.Options{Headers: map[string]string{"tenant": "eu"}})
	// snippet: end
	return err
}

func Example_record() {
	ctx := context.Background()
	// snippet: record
	publisher, recorder := events.NewRecordingPublisher()
	if err := placeOrder(ctx, nil, publisher); err != nil {
		log.Fatal(err)
	}
	fmt.Println(recorder.OrderPlaced()[0].TotalCents, recorder.Messages()[0].ID) // 4200 order.placed:ORD-1042
	// snippet: end

	// Output: 4200 order.placed:ORD-1042
}

func Example_on() {
	var in *inbox.Inbox // from inbox.New
	// snippet: on
	events.OnOrderPlaced(in, func(ctx context.Context, tx *sqlx.Tx, e *events.OrderPlaced) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO invoice VALUES ($1, $2)`, e.OrderID, e.TotalCents)
		return err
	})
	// snippet: end
}

func Example_handle() {
	var in *inbox.Inbox // from inbox.New
	// snippet: handle
	events.HandleOrderPlaced(in, func(ctx context.Context, tx *sqlx.Tx, m inbox.Event[events.OrderPlaced]) error {
		if m.Tombstone {
			_, err := tx.ExecContext(ctx, `DELETE FROM invoice WHERE order_id = $1`, string(m.Key))
			return err
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO invoice VALUES ($1, $2)`, m.Data.OrderID, m.Data.TotalCents)
		return err
	}, inbox.EventConfig{Timeout: 5 * time.Second})
	// snippet: end
}

package outbox_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/postroom/postroom/outbox"
)

func ExampleOutbox_Enqueue() {
	ctx := context.Background()
	db, err := sql.Open("postgres", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	box, err := outbox.New(outbox.Config{Source: "/shop/orders"})
	if err != nil {
		log.Fatal(err)
	}
	// snippet: enqueue
	ship := func(orderID string) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		// The row lock comes first, so that two transactions on one order enqueue in commit order.
		if _, err := tx.ExecContext(ctx, `UPDATE orders SET shipped = true WHERE id = $1`, orderID); err != nil {
			return err
		}
		msg := outbox.Message{Topic: "orders", Key: []byte(orderID), Type: "order.shipped", Payload: []byte(`{}`)}
		if err := box.Enqueue(ctx, tx, msg); err != nil {
			return err
		}
		return tx.Commit()
	}
	// snippet: end
	if err := ship("ORD-1042"); err != nil {
		log.Fatal(err)
	}
}

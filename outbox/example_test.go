package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

// The first event. `postroom relay` publishes it, once it is committed.
func Example() {
	defer testenv.NewExample().Close() // a migrated PostgreSQL at DATABASE_URL

	db, err := sql.Open("postgres", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	box, err := outbox.New(outbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	tx, err := db.Begin()
	if err != nil {
		log.Fatal(err)
	}
	defer tx.Rollback()
	msg := outbox.Message{Topic: "orders", Key: []byte("ORD-1042"), Type: "order.placed", Payload: []byte(`{"total_cents":1999}`)}
	if err := box.Enqueue(context.Background(), tx, msg); err != nil {
		log.Fatal(err)
	}
	fmt.Println("committed:", tx.Commit() == nil)
	// Output: committed: true
}

func ExampleOutbox_Enqueue() {
	defer testenv.NewExample(`CREATE TABLE orders AS SELECT 'ORD-1042' AS id, false AS shipped`).Close()

	ctx := context.Background()
	db, err := sql.Open("postgres", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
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
	var pending string
	err = db.QueryRow(`SELECT type FROM postroom.outbox`).Scan(&pending)
	fmt.Println(pending, err)
	// Output: order.shipped <nil>
}

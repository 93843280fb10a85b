package inboxtest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/outboxtest"
)

func Example() {
	t := testenv.EmptyExample() // stands for your *testing.T
	defer t.Close()
	db := t.DB().DB

	in, err := inbox.New(db, "billing", inbox.Config{Schema: outboxtest.New(t, db.DB).Schema})
	if err != nil {
		t.Fatal(err)
	}
	in.Handle(inbox.Route{Topic: "orders"}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.ID == "placed" && m.Attempt == 1 {
			return errors.New("the price list is away")
		}
		return nil
	})

	billing := inboxtest.New(t, in)
	for _, id := range []string{"placed", "shipped"} {
		fmt.Println(id, billing.Deliver(outbox.Message{Topic: "orders", Key: []byte("ORD-1042"), ID: id}).Result)
	}
	for _, outcome := range billing.Retry() {
		fmt.Println(outcome.MessageID, outcome.Result)
	}
	// Output:
	// placed retrying
	// shipped queued
	// placed applied
	// shipped applied
}

package outboxtest_test

import (
	"fmt"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/outboxtest"
)

func Example() {
	t := testenv.EmptyExample() // stands for your *testing.T
	defer t.Close()
	db := t.DB().DB

	box := outboxtest.New(t, db.DB)
	tx := db.MustBegin()
	defer tx.Rollback()
	if err := box.Enqueue(t.Context(), tx, outbox.Message{Topic: "orders", Key: []byte("ORD-1042"), Type: "order.placed"}); err != nil {
		t.Fatal(err)
	}
	box.RequireTypes() // nothing before the commit
	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	fmt.Printf("%s\n", box.RequireTypes("order.placed")[0].Key)
	// Output: ORD-1042
}

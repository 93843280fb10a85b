package orders_test

import (
	"testing"

	"github.com/postroom/postroom/examples/shop/orders"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox/outboxtest"
	"github.com/postroom/postroom/pgio"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPlaceEnqueuesOnlyOnCommit(t *testing.T) {
	db, err := pgio.Open(testenv.URL(t), pgio.Config{})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })

	// snippet: test
	box := outboxtest.New(t, db.DB) // a migrated schema, dropped when the test ends
	db.MustExec(orders.Tables(box.Schema))
	service := orders.New(box.Schema, box)

	tx := db.MustBegin()
	defer tx.Rollback()
	if err := service.Place(t.Context(), tx, "ORD-1042", 1999); err != nil {
		t.Fatal(err)
	}
	box.RequireTypes() // nothing before the commit
	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	if m := box.RequireTypes("order.placed")[0]; m.ID != "order.placed:ORD-1042" {
		t.Errorf("the message's id is %q", m.ID)
	}
	// snippet: end
}

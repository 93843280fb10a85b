package billing_test

import (
	"testing"

	"github.com/postroom/postroom/examples/shop/billing"
	"github.com/postroom/postroom/examples/shop/events"
	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox/outboxtest"
	"github.com/postroom/postroom/pgio"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAnOrderIsBilledOnce(t *testing.T) {
	db, err := pgio.Open(testenv.URL(t), pgio.Config{})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	box := outboxtest.New(t, db.DB)
	db.MustExec(billing.Tables(box.Schema))
	cards, err := provider.Start(provider.Config{})
	testenv.Must(t, err)
	defer cards.Close()

	store, err := once.New(db, once.Config{Schema: box.Schema})
	testenv.Must(t, err)
	service, err := billing.New(box.Schema, box, store, cards.URL)
	testenv.Must(t, err)
	in, err := inbox.New(db, "billing", inbox.Config{Schema: box.Schema})
	testenv.Must(t, err)
	events.HandleOrderPlaced(in, service.Bill)

	placed, err := events.NewPublisher(box).OrderPlacedMessage(t.Context(), events.OrderPlaced{OrderID: "ORD-1042", TotalCents: 1999})
	testenv.Must(t, err)
	// A failure before the commit, then concurrent and late copies, must leave one invoice.
	inboxtest.New(t, in).Attack(placed, func() (invoices int) {
		testenv.Must(t, db.Get(&invoices, `SELECT count(*) FROM `+box.Schema+`.invoices`))
		return invoices
	})

	testenv.Go(t, store.Run)
	testenv.Eventually(t, "the invoice is settled", func() bool { return len(box.Messages()) > 0 })
	box.RequireTypes(events.EventInvoiceSettled)
	if n := cards.Charged()["ORD-1042"]; n != 1 {
		t.Errorf("the card was charged %d times", n)
	}
}

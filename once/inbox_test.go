package once_test

import (
	"context"
	"net/http/httptest"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/payments"
	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/inbox"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// consumer allows one attempt, so a wait that cost one would make a dead letter.
func (w *world) consumer(topic string, handle func(context.Context, *sqlx.Tx, inbox.Message) error) *inbox.Inbox {
	in, err := inbox.New(w.db.DB, "billing", inbox.Config{Schema: w.db.Schema, Logger: testenv.Logger(w.t)})
	testenv.Must(w.t, err)
	in.Handle(inbox.Route{Topic: topic, Retry: retry.Policy{MaxAttempts: 1}}, handle)
	testenv.Go(w.t, in.Work)
	return in
}

func TestHandler_MessageWaitsForItsOperationAndGoesOn(t *testing.T) {
	w := newWorld(t, faults(provider.DropAfter))
	reserved := w.db.Connector.Open()
	t.Cleanup(func() { _ = reserved.Close() })
	p := w.processOn(w.db, once.Config{Reserved: reserved}, spec{
		OnResult: func(context.Context, *sqlx.Tx, once.Outcome[payment, string]) error { return nil },
	})
	p.run()
	in := w.consumer("orders", func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if _, err := p.Do(ctx, key, pay); err != nil {
			return err
		}
		return w.box.Enqueue(ctx, tx, outbox.Message{Topic: m.ID})
	})
	for _, id := range []string{"first", "second"} {
		testenv.Must(t, in.Deliver(t.Context(), outbox.Message{Topic: "orders", ID: id, Key: []byte("1"), Payload: []byte("{}")}))
	}
	w.rests(chargedInDoubt)
	if got := testenv.One[string](w.db, `SELECT string_agg(state, ' ' ORDER BY id) FROM postroom.parked`); got != "waiting queued" {
		t.Fatalf("the messages are %q", got)
	}
	w.decide(w.resolve(oncestore.Resolution{Succeeded: true}))
	w.rests(facts{Requests: 1, Charges: 1, State: "succeeded", Messages: "first second"})
}

func TestWebhooks_SignedTwiceAndOutOfOrderThroughTheInbox(t *testing.T) {
	const secret = "whsec_dGhpcyBpcyBvbmx5IGZvciB0aGUgdGVzdHM="
	w := newWorld(t, faults(provider.DropAfter))
	p := w.process(spec{})
	shopStore, err := once.New(w.db.DB, once.Config{Schema: w.db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	shop, err := payments.New(shopStore, w.provider.URL, func(ctx context.Context, tx *sqlx.Tx, _ payments.Outcome) error {
		return w.box.Enqueue(ctx, tx, outbox.Message{Topic: "paid"})
	})
	testenv.Must(t, err)
	g := newGate(t)
	in := w.consumer("provider", func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		g.hold()
		return shop.HandleWebhook(ctx, tx, m.Payload)
	})
	verify, err := oncehttp.StandardWebhooks(secret)
	testenv.Must(t, err)
	receiver, err := oncehttp.NewWebhookReceiver(in, oncehttp.WebhookConfig{Source: "provider", Verify: verify, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	server := httptest.NewServer(receiver)
	t.Cleanup(server.Close)
	testenv.Must(t, w.provider.SendWebhooks(server.URL, secret))

	p.unresolved(once.Unknown)
	w.is(chargedInDoubt)
	g.release()
	testenv.Eventually(t, "all four webhooks", func() bool { return w.provider.Delivered() == 4 })
	w.rests(paidOnce)
	if len(g.reached) != 2 {
		t.Errorf("the handler ran %d times for two events", len(g.reached))
	}
}

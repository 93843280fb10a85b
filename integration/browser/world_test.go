package browser

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/examples/shop/payments"
	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/retry"
)

// A world is a running service in trouble: the first of customer-7's three orders is a dead letter,
// and the provider charged for ORD-1038 and hung up.
type world struct {
	t        *testing.T
	db       *testenv.Database
	box      *outbox.Outbox
	topic    string
	provider *provider.Provider
	charge   *once.Operation[payments.Payment, payments.Receipt]
	hasRates atomic.Bool
	admin    *admin.Admin
	url      string
}

type order struct {
	ID       string `json:"order_id"`
	Customer string `json:"customer"`
	Cents    int64  `json:"total_cents"`
	Currency string `json:"currency"`
}

var quiet = slog.New(slog.DiscardHandler)

// startWorld needs a topic that no other running test uses.
func startWorld(t *testing.T, topic string) *world {
	return startWorldOn(t, testenv.DB(t), sharedKafka(t), topic)
}

func sharedKafka(t *testing.T) *kafkaio.Client {
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: testenv.Brokers(t)})
	testenv.Must(t, err)
	return kafka
}

const prefix = "/ops/postroom/"

// serve runs a console under prefix.
func serve(t *testing.T, databases ...*admin.Admin) *httptest.Server {
	pages, err := console.New(console.Config{Auth: console.Loopback(console.User{Name: "oncall@example.com", Role: console.Operator}), Logger: testenv.Logger(t)}, databases...)
	testenv.Must(t, err)
	mux := http.NewServeMux()
	mux.Handle(prefix, pages)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server
}

func startWorldOn(t *testing.T, db *testenv.Database, kafka *kafkaio.Client, topic string) *world {
	w := &world{t: t, db: db, topic: topic}
	w.db.Do(`CREATE TABLE postroom.invoices (n serial, order_id text, customer text, reference text)`)
	w.startPayments()
	w.startMessaging(kafka)

	var err error
	w.admin, err = admin.New(w.db.DB, admin.Config{Name: "shop", Schema: w.db.Schema})
	testenv.Must(t, err)
	w.url = serve(t, w.admin).URL + prefix

	w.place(order{"ORD-1038", "customer-2", 12900, "EUR"},
		order{"ORD-1042", "customer-7", 84500, "NOK"}, order{"ORD-1043", "customer-7", 1999, "EUR"}, order{"ORD-1051", "customer-7", 4550, "EUR"})
	w.await("1 2 1", `SELECT concat_ws(' ', count(*) FILTER (WHERE state = 'dead'), count(*) FILTER (WHERE state = 'queued'),
		(SELECT count(*) FROM postroom.operation WHERE attention = 'unknown')) FROM postroom.parked`)
	return w
}

func (w *world) startPayments() {
	var err error
	w.provider, err = provider.Start(provider.Config{Faults: func(key string, _ int) provider.Fault {
		if key == "order:ORD-1038" {
			return provider.DropAfter
		}
		return provider.None
	}})
	testenv.Must(w.t, err)
	w.t.Cleanup(w.provider.Close)
	client, err := payments.NewClient(w.provider.URL)
	testenv.Must(w.t, err)
	store, err := once.New(w.db.DB, once.Config{Schema: w.db.Schema, PollInterval: 50 * time.Millisecond, Logger: quiet})
	testenv.Must(w.t, err)
	w.charge, err = once.Declare(store, once.Spec[payments.Payment, payments.Receipt]{
		Name: "charge", Owner: "payments", Call: client.Charge,
		OnResult: func(ctx context.Context, tx *sqlx.Tx, o payments.Outcome) error {
			if o.Err != nil {
				return nil //nolint:nilerr // a failed payment leaves its invoice unpaid
			}
			_, err := tx.ExecContext(ctx, w.db.SQL(`UPDATE postroom.invoices SET reference = $2 WHERE order_id = $1`), o.Input.OrderID, o.Result.Reference)
			return err
		},
	})
	testenv.Must(w.t, err)
	testenv.Go(w.t, store.Run)
}

func (w *world) startMessaging(kafka *kafkaio.Client) {
	var err error
	testenv.Must(w.t, kafka.CreateTopic(w.t.Context(), kafkaio.TopicSpec{Name: w.topic, Partitions: 3}))
	w.box, err = outbox.New(outbox.Config{Schema: w.db.Schema, Source: "/shop"})
	testenv.Must(w.t, err)
	publisher, err := kafka.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(w.t, err)
	r, err := relay.New(w.db.Connector, publisher, relay.Config{Schema: w.db.Schema, SentLog: time.Hour, Logger: quiet})
	testenv.Must(w.t, err)
	testenv.Go(w.t, r.Run)

	in, err := inbox.New(w.db.DB, "billing", inbox.Config{
		Schema: w.db.Schema, Owner: "finance", PollInterval: 50 * time.Millisecond, Logger: quiet,
		Retry: retry.Policy{MaxAttempts: 3, BaseWait: 20 * time.Millisecond},
	})
	testenv.Must(w.t, err)
	in.Handle(inbox.Route{Topic: w.topic}, w.bill)
	source := kafka.Source(kafkaio.SourceConfig{Group: w.db.Schema, StartAtTime: time.Now(), RefreshInterval: 100 * time.Millisecond})
	testenv.Go(w.t, func(ctx context.Context) error { return in.Run(ctx, source) })
}

func (w *world) bill(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
	var o order
	if err := json.Unmarshal(m.Payload, &o); err != nil {
		return errors.Join(inbox.ErrUndecodable, err)
	}
	if o.Currency != "EUR" && !w.hasRates.Load() {
		return fmt.Errorf("convert %d: no exchange rate for %s", o.Cents, o.Currency)
	}
	if _, err := tx.ExecContext(ctx, w.db.SQL(`INSERT INTO postroom.invoices (order_id, customer) VALUES ($1, $2)`), o.ID, o.Customer); err != nil {
		return err
	}
	return w.charge.Submit(ctx, tx, once.NewKey("order", o.ID), payments.Payment{OrderID: o.ID, Cents: o.Cents})
}

func (w *world) place(orders ...order) {
	for _, o := range orders {
		payload, err := json.Marshal(o)
		testenv.Must(w.t, err)
		w.enqueue(outbox.Message{ID: "order.placed:" + o.ID, Key: []byte(o.Customer), Payload: payload})
	}
}

func (w *world) enqueue(m outbox.Message) {
	m.Topic, m.Type, m.ContentType = w.topic, "order.placed", "application/json"
	w.db.InTx(func(tx *sqlx.Tx) error { return w.box.Enqueue(w.t.Context(), tx, m) })
}

func (w *world) await(want, query string) {
	w.t.Helper()
	testenv.Eventually(w.t, fmt.Sprintf("%q from %s", want, query), func() bool { return testenv.One[string](w.db, query) == want })
}

// awaitMended waits for both effects, and checks that nobody was charged twice.
func (w *world) awaitMended() {
	w.t.Helper()
	w.await("ORD-1042 ORD-1043 ORD-1051", `SELECT coalesce(string_agg(order_id, ' ' ORDER BY n), '') FROM postroom.invoices WHERE customer = 'customer-7' AND reference <> ''`)
	w.await("ch_seen", `SELECT coalesce(reference, '') FROM postroom.invoices WHERE order_id = 'ORD-1038'`)
	if got := fmt.Sprint(w.provider.Charged()); got != "map[ORD-1038:1 ORD-1042:1 ORD-1043:1 ORD-1051:1]" {
		w.t.Errorf("the provider charged %s", got)
	}
}

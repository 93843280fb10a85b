package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/billing"
	"github.com/postroom/postroom/examples/shop/events"
	"github.com/postroom/postroom/examples/shop/orders"
	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

// A shop runs both services in one process, each in a schema of its own. They meet only in Kafka.
type shop struct {
	out     io.Writer
	fail    context.CancelCauseFunc
	closers []func()

	connector *pgio.Connector
	db        *sqlx.DB
	kafka     *kafkaio.Client
	provider  *provider.Provider
	mux       *http.ServeMux
	url       string

	ordersSchema, billingSchema string
	ordersBox                   *outbox.Outbox
	stopRelay                   func()
	duplicates                  duplicateCounter
}

func (s *shop) open(ctx context.Context, databaseURL string, brokers []string) (err error) {
	if s.connector, err = pgio.NewConnector(databaseURL, pgio.Config{}); err != nil {
		return err
	}
	s.db = s.connector.Open()
	s.onClose(func() { _ = s.db.Close() })
	if s.kafka, err = kafkaio.New(kafkaio.Config{Brokers: brokers}); err != nil {
		return err
	}
	for _, topic := range []string{"shop.orders", "shop.invoices"} {
		if err := s.kafka.CreateTopic(ctx, kafkaio.TopicSpec{Name: topic, Partitions: 3}); err != nil {
			return err
		}
	}
	run := strings.ToLower(rand.Text()[:6])
	s.ordersSchema, s.billingSchema = "shop_orders_"+run, "shop_billing_"+run
	if err := s.createSchema(ctx, s.ordersSchema, orders.Tables(s.ordersSchema)); err != nil {
		return err
	}
	if err := s.createSchema(ctx, s.billingSchema, billing.Tables(s.billingSchema)); err != nil {
		return err
	}
	s.mux = http.NewServeMux()
	server := httptest.NewServer(s.mux)
	s.url = server.URL
	s.onClose(server.Close)

	if err := s.openBilling(ctx); err != nil {
		return err
	}
	return s.openOrders(ctx)
}

func (s *shop) createSchema(ctx context.Context, schema, tables string) error {
	s.onClose(func() { _, _ = s.db.Exec(`DROP SCHEMA IF EXISTS ` + schema + ` CASCADE`) })
	if err := migrations.Up(ctx, s.db.DB, migrations.Config{Schema: schema}); err != nil {
		return err
	}
	_, err := s.db.ExecContext(ctx, tables)
	return err
}

func (s *shop) openOrders(ctx context.Context) (err error) {
	if s.ordersBox, err = outbox.New(outbox.Config{Schema: s.ordersSchema, Source: "/shop/orders"}); err != nil {
		return err
	}
	store, err := once.New(s.db, once.Config{Schema: s.ordersSchema})
	if err != nil {
		return err
	}
	checkout, err := orders.New(s.ordersSchema, s.ordersBox).Checkout(store)
	if err != nil {
		return err
	}
	s.mux.Handle("POST /checkout", checkout)
	s.start(ctx, store.Run)
	s.stopRelay, err = s.startRelay(ctx, s.ordersSchema)
	return err
}

func (s *shop) openBilling(ctx context.Context) (err error) {
	faults := provider.Random(1, 0.3, provider.DropBefore, provider.DropAfter, provider.ErrorAfter, provider.RateLimited, provider.Unavailable, provider.Accept)
	if s.provider, err = provider.Start(provider.Config{Faults: faults, Delay: 200 * time.Millisecond}); err != nil {
		return err
	}
	s.onClose(s.provider.Close)
	box, err := outbox.New(outbox.Config{Schema: s.billingSchema, Source: "/shop/billing"})
	if err != nil {
		return err
	}
	store, err := once.New(s.db, once.Config{Schema: s.billingSchema})
	if err != nil {
		return err
	}
	service, err := billing.New(s.billingSchema, box, store, s.provider.URL)
	if err != nil {
		return err
	}
	in, err := inbox.New(s.db, "billing", inbox.Config{Schema: s.billingSchema, Owner: "billing", Observer: &s.duplicates})
	if err != nil {
		return err
	}
	events.HandleOrderPlaced(in, service.Bill)
	in.Handle(inbox.Route{Type: "charge." + provider.Succeeded}, service.HandleWebhook)
	in.Handle(inbox.Route{Type: "charge." + provider.Declined}, service.HandleWebhook)
	if err := s.receiveWebhooks(in); err != nil {
		return err
	}
	// A group of its own that starts now, so that earlier runs on the same Kafka do not count.
	source := s.kafka.Source(kafkaio.SourceConfig{Group: s.billingSchema, StartAtTime: time.Now()})
	s.start(ctx, store.Run)
	s.start(ctx, func(ctx context.Context) error { return in.Run(ctx, source) })
	_, err = s.startRelay(ctx, s.billingSchema)
	return err
}

func (s *shop) receiveWebhooks(in *inbox.Inbox) error {
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	verify, err := oncehttp.StandardWebhooks(secret)
	if err != nil {
		return err
	}
	receiver, err := oncehttp.NewWebhookReceiver(in, oncehttp.WebhookConfig{Source: billing.WebhookSource, Verify: verify})
	if err != nil {
		return err
	}
	s.mux.Handle("POST /webhooks", receiver)
	return s.provider.SendWebhooks(s.url+"/webhooks", secret)
}

// startRelay runs the relay as a library. `postroom relay` is the same thing as a daemon.
func (s *shop) startRelay(ctx context.Context, schema string) (stop func(), err error) {
	publisher, err := s.kafka.Publisher(kafkaio.PublisherConfig{})
	if err != nil {
		return nil, err
	}
	r, err := relay.New(s.connector, publisher, relay.Config{Schema: schema, SentLog: time.Hour})
	if err != nil {
		return nil, err
	}
	return s.start(ctx, r.Run), nil
}

// start runs a worker until stop is called or the shop closes. A worker's failure ends the run.
func (s *shop) start(ctx context.Context, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil {
			s.fail(err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	s.onClose(stop)
	return stop
}

func (s *shop) onClose(f func()) { s.closers = append(s.closers, f) }

func (s *shop) close() {
	for _, f := range slices.Backward(s.closers) {
		f()
	}
}

// A duplicateCounter is an inbox.Observer that counts the repeats of orders' events.
type duplicateCounter struct{ atomic.Int64 }

func (c *duplicateCounter) Settled(o inbox.Outcome) {
	if o.Result == inbox.Duplicate && o.Topic != billing.WebhookSource {
		c.Add(1)
	}
}

func (*duplicateCounter) Progress(inbox.Progress) {}

func (*duplicateCounter) Handle(ctx context.Context, _ inbox.Call) (context.Context, func(error)) {
	return ctx, nil
}

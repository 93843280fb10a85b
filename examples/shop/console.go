package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/examples/shop/payments"
	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

const parcelTopic = "shop.parcels"

// A backOffice is the part of the shop in which things go wrong that only a person can fix.
type backOffice struct {
	*shop
	billing *admin.Admin
	renewal *once.Operation[payments.Payment, payments.Receipt]
}

type parcel struct {
	Customer string `json:"customer"`
	Product  string `json:"product"`
	Quantity int    `json:"quantity"`
}

// keepOpen serves the console over live traffic until ctx ends. Whenever all is fixed, it breaks something again.
func (s *shop) keepOpen(ctx context.Context) error {
	b := &backOffice{shop: s}
	err := b.open(ctx)
	if err == nil {
		err = b.makeTrouble(ctx, 0)
	}
	if err == nil {
		s.say(`The console is at %s/console/

Orders keep coming. Three things need you:
  A dead letter holds up one customer's parcels. Its product has since been added to the catalogue, so redrive it.
  A renewal's outcome is unknown. The provider did charge the card, so resolve it as succeeded.
  The same renewal came again with another amount. Compare the two, and refuse the second.

Press Ctrl-C to stop.`, s.url)
	}
	const ordersAMinute = 200
	tick := time.NewTicker(time.Minute / ordersAMinute)
	defer tick.Stop()
	for n := 1; err == nil; n++ {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-tick.C:
			if err = b.trade(ctx, n); err == nil && n%ordersAMinute == 0 {
				err = b.makeTrouble(ctx, n/ordersAMinute)
			}
		}
	}
	if ctx.Err() == nil {
		return err
	}
	return context.Cause(ctx) // a worker's failure, or else why it was stopped
}

func (b *backOffice) open(ctx context.Context) error {
	orders, err := admin.New(b.db, admin.Config{Name: "orders", Schema: b.ordersSchema})
	if err != nil {
		return err
	}
	if b.billing, err = admin.New(b.db, admin.Config{Name: "billing", Schema: b.billingSchema}); err != nil {
		return err
	}
	pages, err := console.New(console.Config{Auth: console.Loopback(console.User{Name: "you", Role: console.Operator})}, orders, b.billing)
	if err != nil {
		return err
	}
	b.mux.Handle("/console/", pages)
	if err := b.openShipping(ctx); err != nil {
		return err
	}
	return b.openRenewals(ctx)
}

func (b *backOffice) openShipping(ctx context.Context) error {
	_, err := b.db.ExecContext(ctx, fmt.Sprintf(`CREATE TABLE %[1]s.products (id text PRIMARY KEY); INSERT INTO %[1]s.products VALUES ('SKU-1');
		CREATE TABLE %[1]s.parcels (id serial, customer text NOT NULL, product text NOT NULL)`, b.billingSchema))
	if err != nil {
		return err
	}
	if err := b.kafka.CreateTopic(ctx, kafkaio.TopicSpec{Name: parcelTopic, Partitions: 3}); err != nil {
		return err
	}
	policy := retry.Policy{MaxAttempts: 3, BaseWait: 100 * time.Millisecond}
	in, err := inbox.New(b.db, "shipping", inbox.Config{Schema: b.billingSchema, Owner: "warehouse", Retry: policy})
	if err != nil {
		return err
	}
	in.Handle(inbox.Route{Topic: parcelTopic}, b.ship)
	source := b.kafka.Source(kafkaio.SourceConfig{Group: b.billingSchema + "_shipping", StartAtTime: time.Now()})
	b.start(ctx, func(ctx context.Context) error { return in.Run(ctx, source) })
	return nil
}

func (b *backOffice) ship(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
	var p parcel
	if err := json.Unmarshal(m.Payload, &p); err != nil {
		return retry.Permanent(err)
	}
	res, err := tx.ExecContext(ctx, fmt.Sprintf(`INSERT INTO %[1]s.parcels (customer, product) SELECT $1, id FROM %[1]s.products WHERE id = $2`, b.billingSchema),
		p.Customer, p.Product)
	if err != nil {
		return err
	}
	if n, _ := res.RowsAffected(); n == 0 {
		return fmt.Errorf("product %s is not in the catalogue", p.Product)
	}
	return nil
}

// openRenewals declares payments at a provider that charges, hangs up, and offers no lookup.
func (b *backOffice) openRenewals(ctx context.Context) error {
	old, err := provider.Start(provider.Config{Faults: provider.Script(provider.DropAfter)})
	if err != nil {
		return err
	}
	b.onClose(old.Close)
	client, err := payments.NewClient(old.URL)
	if err != nil {
		return err
	}
	store, err := once.New(b.db, once.Config{Schema: b.billingSchema})
	if err != nil {
		return err
	}
	b.renewal, err = once.Declare(store, once.Spec[payments.Payment, payments.Receipt]{
		Name: "renewal", Owner: "payments", Call: client.Charge, Timeout: 2 * time.Second, Allowance: 2 * time.Second,
	})
	if err == nil {
		b.start(ctx, store.Run)
	}
	return err
}

func (b *backOffice) trade(ctx context.Context, n int) error {
	if _, err := b.checkOut(ctx, n); err != nil {
		return err
	}
	return b.send(ctx, parcel{fmt.Sprint("customer-", n%10), "SKU-1", 1 + n%3})
}

func (b *backOffice) send(ctx context.Context, parcels ...parcel) error {
	tx, err := b.db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	for _, p := range parcels {
		payload, _ := json.Marshal(p) // strings and numbers cannot fail
		m := outbox.Message{Topic: parcelTopic, Type: "parcel.requested", Key: []byte(p.Customer), Payload: payload, ContentType: "application/json"}
		if err := b.ordersBox.Enqueue(ctx, tx, m); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// makeTrouble adds a dead letter with messages behind it, an unknown payment and a conflict, unless some are left.
func (b *backOffice) makeTrouble(ctx context.Context, round int) error {
	if status, err := b.billing.Status(ctx); err != nil || status.NeedsPerson > 0 {
		return err
	}
	customer, product := fmt.Sprint("customer-", 100+round), fmt.Sprint("SKU-", 2040+round)
	err := b.send(ctx, parcel{customer, product, 1}, parcel{customer, "SKU-1", 2}, parcel{customer, "SKU-1", 5}, parcel{customer, "SKU-1", 1})
	if err != nil {
		return err
	}
	pay := payments.Payment{OrderID: fmt.Sprint("SUB-", 700+round), Cents: 4900}
	key := once.NewKey("subscription", pay.OrderID)
	if _, err := b.renewal.Do(ctx, key, pay); !errors.As(err, new(*once.UnresolvedError)) {
		return errors.Join(errors.New("the renewal should be unresolved"), err)
	}
	pay.Cents = 5900
	if _, err := b.renewal.Do(ctx, key, pay); !errors.Is(err, once.ErrConflict) {
		return errors.Join(errors.New("the second renewal should conflict"), err)
	}
	// The product comes too late for the message's retries, and in time for a redrive.
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		dead, err := b.billing.Cases(ctx, admin.Filter{Kind: admin.KindParked, Key: []byte(customer)}, admin.Page{})
		if err != nil {
			return err
		}
		if len(dead.Cases) > 0 {
			break
		}
	}
	// Behind a pooler, lib/pq needs a transaction around a statement that has arguments.
	return pgtx.Run(ctx, b.db, func(tx *sqlx.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO `+b.billingSchema+`.products VALUES ($1)`, product)
		return err
	})
}

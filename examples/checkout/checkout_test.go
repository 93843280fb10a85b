package main

import (
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/examples/checkout/bank"
	"github.com/postroom/postroom/examples/checkout/orders"
	"github.com/postroom/postroom/flowtest"
)

// snippet: setup

func start(t *testing.T) (*checkout, *flowtest.Flow) {
	t.Parallel()
	flow := flowtest.New(t, databaseURL(t), flowtest.Config{Duplicates: true})
	open := func(service string) *pgxpool.Pool {
		pool, err := pgxpool.New(t.Context(), flow.Database(service))
		check(t, err)
		t.Cleanup(pool.Close)
		return pool
	}
	c, err := newCheckout(t.Context(), open("orders"), open("stock"), open("payments"))
	check(t, err)
	flow.Add(c.orders.Inbox, c.stock.Inbox, c.payments.Inbox, c.payments.Store)
	check(t, c.stock.Add(t.Context(), "acme", "lamp", 1))
	return c, flow
}

// snippet: end

func TestTheOneLampGoesToItsTenantsFirstGoodOrder(t *testing.T) {
	c, flow := start(t)
	declined := c.place(t, "acme", bank.Limit+1)
	flow.Run()
	c.require(t, declined, orders.Declined, 0, 0)

	stranger, paid, late := c.place(t, "globex", 100), c.place(t, "acme", 4200), c.place(t, "acme", 100)
	flow.Advance(time.Hour)
	c.require(t, paid, orders.Confirmed, 1, 4200)
	c.require(t, late, orders.OutOfStock, 1, 4200)
	if state, err := c.orders.State(t.Context(), "globex", stranger); state != orders.OutOfStock {
		t.Errorf("another tenant's order is %q: %v", state, err)
	}
	if _, err := c.orders.State(t.Context(), "globex", paid); !errors.Is(err, pgx.ErrNoRows) {
		t.Errorf("reading another tenant's order gives %v", err)
	}
	if _, err := c.orders.State(t.Context(), "", paid); err == nil || errors.Is(err, pgx.ErrNoRows) {
		t.Errorf("reading without a tenant gives %v", err)
	}
	for _, m := range flow.Messages() {
		if m.Type == "order.expired" {
			t.Errorf("%s was not cancelled", m.ID)
		}
	}
}

func TestTheTimeoutRacesTheCharge(t *testing.T) {
	c, flow := start(t) // Each order needs the lamp that the one before gave back.

	// snippet: race
	// The timeout comes before the call, so none is made.
	flow.Pause(c.payments.Store)
	id := c.place(t, "acme", 4200)
	flow.Advance(orders.Timeout)
	flow.Resume(c.payments.Store)
	flow.Run()
	c.require(t, id, orders.Expired, 0, 0) // charges made, cents kept

	// It comes while the outcome is unknown, so the refund waits for a lookup.
	c.bank.SetSilent(true)
	id = c.place(t, "acme", 4200)
	flow.Advance(orders.Timeout - time.Minute)
	flow.Expect(flowtest.Problem{Kind: flowtest.Unknown, Name: "charge"})
	flow.Advance(time.Minute)
	c.require(t, id, orders.Expired, 1, 4200)
	c.bank.SetSilent(false)
	flow.Advance(time.Hour)
	c.require(t, id, orders.Expired, 1, 0)
	// snippet: end

	// It comes after the charge, but orders hears of it first.
	flow.Pause(c.payments.Store)
	id = c.place(t, "acme", 4200)
	flow.Run()
	flow.Pause(c.orders.Inbox)
	flow.Advance(orders.Timeout)
	flow.Resume(c.payments.Store)
	flow.Run()
	c.require(t, id, orders.Pending, 2, 4200)
	flow.Resume(c.orders.Inbox)
	flow.Run()
	c.require(t, id, orders.Expired, 2, 0)

	// It is on its way, too late to be cancelled, when orders hears of the charge.
	flow.Pause(c.payments.Store)
	id = c.place(t, "acme", 4200)
	flow.Run()
	flow.Pause(c.orders.Inbox)
	flow.Resume(c.payments.Store)
	flow.Advance(orders.Timeout)
	flow.Resume(c.orders.Inbox)
	flow.Run()
	c.require(t, id, orders.Confirmed, 3, 4200)
}

func (c *checkout) place(t *testing.T, tenant string, cents int64) string {
	t.Helper()
	id, err := c.orders.Place(t.Context(), tenant, "lamp", cents)
	check(t, err)
	return id
}

func (c *checkout) require(t *testing.T, id, wantState string, wantCharges int, wantCents int64) {
	t.Helper()
	state, err := c.orders.State(t.Context(), "acme", id)
	check(t, err)
	if charges, cents := c.bank.Books(); state != wantState || charges != wantCharges || cents != wantCents {
		t.Fatalf("the order is %s, and the bank has %d charges and %d cents; want %s, %d and %d", state, charges, cents, wantState, wantCharges, wantCents)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Package orders leads the checkout: it alone decides whether an order is confirmed or cancelled.
package orders

import (
	"context"
	_ "embed"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/examples/checkout/events"
	"github.com/postroom/postroom/examples/checkout/orders/db"
	"github.com/postroom/postroom/examples/checkout/tenancy"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/pgxoutbox"
)

//go:embed schema.sql
var schema string

// Timeout is how long an order may stay pending.
const Timeout = 15 * time.Minute

// The states of an order.
const (
	Pending    = "pending"
	Confirmed  = "confirmed"
	OutOfStock = "out of stock"
	Declined   = "declined"
	Expired    = "expired"
)

// A Service takes orders.
type Service struct {
	Inbox   *pgxinbox.Inbox
	pool    *pgxpool.Pool
	publish *events.PublisherOf[pgx.Tx]
}

// New migrates the database and registers the handlers.
func New(ctx context.Context, pool *pgxpool.Pool) (*Service, error) {
	box, err := pgxoutbox.New(outbox.Config{})
	if err != nil {
		return nil, err
	}
	// snippet: inbox
	in, err := pgxinbox.New(pool, "orders", inbox.Config{})
	if err != nil {
		return nil, err
	}
	in.Use(pgxinbox.Tenant(tenancy.Config))
	// snippet: end
	s := &Service{in, pool, events.NewPublisherOf(box)}
	events.OnStockChecked(in, s.stockChecked)
	events.OnChargeSettled(in, s.chargeSettled)
	events.OnOrderExpired(in, s.expired)
	return s, tenancy.Migrate(ctx, pool, schema)
}

// snippet: place

// Place starts an order for one item, and returns its id.
func (s *Service) Place(ctx context.Context, tenant, item string, cents int64) (string, error) {
	id := uuid.NewString()
	return id, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		ctx, err := pgxinbox.SetTenant(ctx, tx, tenancy.Config, tenant)
		if err != nil {
			return err
		}
		if err := db.New(tx).InsertOrder(ctx, id, cents); err != nil {
			return err
		}
		if err := s.publish.OrderPlaced(ctx, tx, events.OrderPlaced{OrderID: id, Item: item}); err != nil {
			return err
		}
		return s.publish.OrderExpired(ctx, tx, events.OrderExpired{OrderID: id}, outbox.Options{DeliverAt: time.Now().Add(Timeout)})
	})
}

// snippet: end

// snippet: state

// State returns pgx.ErrNoRows for another tenant's order.
func (s *Service) State(ctx context.Context, tenant, id string) (state string, err error) {
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		ctx, err := pgxinbox.SetTenant(ctx, tx, tenancy.Config, tenant)
		if err == nil {
			state, err = db.New(tx).OrderState(ctx, id) // SELECT state FROM orders WHERE id = $1
		}
		return err
	})
	return state, err
}

// snippet: end

// snippet: steps

func (s *Service) stockChecked(ctx context.Context, tx pgx.Tx, e *events.StockChecked) error {
	if !e.Reserved {
		return s.end(ctx, tx, e.OrderID, OutOfStock)
	}
	order, err := db.New(tx).LockOrder(ctx, e.OrderID)
	if err != nil || order.State != Pending {
		return err
	}
	return s.publish.ChargeRequested(ctx, tx, events.ChargeRequested{OrderID: e.OrderID, Cents: order.Cents})
}

func (s *Service) chargeSettled(ctx context.Context, tx pgx.Tx, e *events.ChargeSettled) error {
	if !e.Paid {
		return s.end(ctx, tx, e.OrderID, Declined)
	}
	return s.end(ctx, tx, e.OrderID, Confirmed)
}

func (s *Service) expired(ctx context.Context, tx pgx.Tx, e *events.OrderExpired) error {
	return s.end(ctx, tx, e.OrderID, Expired)
}

// end changes only a pending order, so of an answer and the timeout, the first wins.
func (s *Service) end(ctx context.Context, tx pgx.Tx, id, state string) error {
	if n, err := db.New(tx).EndOrder(ctx, id, state); err != nil || n == 0 {
		return err
	}
	// It is false if the timeout is on its way, which then finds that the order has ended.
	if _, err := s.publish.CancelOrderExpired(ctx, tx, events.OrderExpired{OrderID: id}); err != nil {
		return err
	}
	if state == Confirmed {
		return s.publish.OrderConfirmed(ctx, tx, events.OrderConfirmed{OrderID: id})
	}
	return s.publish.OrderCancelled(ctx, tx, events.OrderCancelled{OrderID: id})
}

// snippet: end

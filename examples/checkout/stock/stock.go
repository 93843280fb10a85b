// Package stock reserves items for orders, and releases those of cancelled ones.
package stock

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/examples/checkout/events"
	"github.com/postroom/postroom/examples/checkout/stock/db"
	"github.com/postroom/postroom/examples/checkout/tenancy"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/pgxoutbox"
)

//go:embed schema.sql
var schema string

// A Service keeps each tenant's stock.
type Service struct {
	Inbox *pgxinbox.Inbox
	pool  *pgxpool.Pool
}

// New migrates the database and registers the handlers.
func New(ctx context.Context, pool *pgxpool.Pool) (*Service, error) {
	box, err := pgxoutbox.New(outbox.Config{})
	if err != nil {
		return nil, err
	}
	in, err := pgxinbox.New(pool, "stock", inbox.Config{})
	if err != nil {
		return nil, err
	}
	in.Use(pgxinbox.Tenant(tenancy.Config))
	publish := events.NewPublisherOf(box)
	// snippet: handlers
	events.OnOrderPlaced(in, func(ctx context.Context, tx pgx.Tx, e *events.OrderPlaced) error {
		n, err := db.New(tx).Reserve(ctx, e.OrderID, e.Item)
		if err != nil {
			return err
		}
		return publish.StockChecked(ctx, tx, events.StockChecked{OrderID: e.OrderID, Reserved: n > 0})
	})
	events.OnOrderCancelled(in, func(ctx context.Context, tx pgx.Tx, e *events.OrderCancelled) error {
		return db.New(tx).Release(ctx, e.OrderID) // does nothing without a reservation
	})
	// snippet: end
	return &Service{in, pool}, tenancy.Migrate(ctx, pool, schema)
}

// Add gives a tenant more of an item.
func (s *Service) Add(ctx context.Context, tenant, item string, count int32) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		ctx, err := pgxinbox.SetTenant(ctx, tx, tenancy.Config, tenant)
		if err != nil {
			return err
		}
		return db.New(tx).AddStock(ctx, item, count)
	})
}

// Package payments charges each order at most once, and leaves no cancelled order charged.
package payments

import (
	"context"
	_ "embed"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/examples/checkout/bank"
	"github.com/postroom/postroom/examples/checkout/events"
	"github.com/postroom/postroom/examples/checkout/payments/db"
	"github.com/postroom/postroom/examples/checkout/tenancy"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/pgxonce"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/pgxoutbox"
)

//go:embed schema.sql
var schema string

// A Service calls the bank. Run both its inbox and its store.
type Service struct {
	Inbox   *pgxinbox.Inbox
	Store   *once.Store
	publish *events.PublisherOf[pgx.Tx]
	charge  *pgxonce.Operation[bank.Charge, struct{}]
	refund  *pgxonce.Operation[bank.Refund, struct{}]
}

// New migrates the database, declares the operations and registers the handlers.
func New(ctx context.Context, pool *pgxpool.Pool, b *bank.Bank) (*Service, error) {
	box, err := pgxoutbox.New(outbox.Config{})
	if err != nil {
		return nil, err
	}
	s := &Service{publish: events.NewPublisherOf(box)}
	if s.Store, err = pgxonce.New(pool, once.Config{}); err != nil {
		return nil, err
	}
	// snippet: declare
	s.charge, err = pgxonce.Declare(s.Store, once.Spec[bank.Charge, struct{}]{Name: "charge", Call: b.Charge, Lookup: b.Find}, s.settled)
	if err != nil {
		return nil, err
	}
	// Without a hook, a refund that fails for good goes to a person.
	s.refund, err = pgxonce.Declare(s.Store, once.Spec[bank.Refund, struct{}]{Name: "refund", Call: b.Refund, DedupWindow: 24 * time.Hour}, nil)
	// snippet: end
	if err != nil {
		return nil, err
	}
	if s.Inbox, err = pgxinbox.New(pool, "payments", inbox.Config{}); err != nil {
		return nil, err
	}
	s.Inbox.Use(pgxinbox.Tenant(tenancy.Config))
	events.OnChargeRequested(s.Inbox, s.requested)
	events.OnOrderCancelled(s.Inbox, s.cancelled)
	return s, tenancy.Migrate(ctx, pool, schema)
}

// snippet: race

func (s *Service) requested(ctx context.Context, tx pgx.Tx, e *events.ChargeRequested) error {
	return s.charge.Submit(ctx, tx, once.NewKey(e.OrderID), bank.Charge{OrderID: e.OrderID, Cents: e.Cents})
}

func (s *Service) cancelled(ctx context.Context, tx pgx.Tx, e *events.OrderCancelled) error {
	if neverCalled, err := s.charge.Cancel(ctx, tx, once.NewKey(e.OrderID)); err != nil || neverCalled {
		return err
	}
	payment, err := db.New(tx).MarkUnwanted(ctx, e.OrderID)
	if err != nil {
		return err
	}
	return s.refundIfDue(ctx, tx, payment)
}

func (s *Service) settled(ctx context.Context, tx pgx.Tx, o once.Outcome[bank.Charge, struct{}]) error {
	if o.Err == nil {
		payment, err := db.New(tx).MarkCharged(ctx, o.Input.OrderID, o.Result.Reference)
		if err != nil {
			return err
		}
		if err := s.refundIfDue(ctx, tx, payment); err != nil {
			return err
		}
	}
	return s.publish.ChargeSettled(ctx, tx, events.ChargeSettled{OrderID: o.Input.OrderID, Paid: o.Err == nil})
}

// Both marks lock the payment's row, so whichever comes second sees the other.
func (s *Service) refundIfDue(ctx context.Context, tx pgx.Tx, p db.Payment) error {
	if !p.Unwanted || p.Charge == "" {
		return nil
	}
	return s.refund.Submit(ctx, tx, once.NewKey(p.OrderID), bank.Refund{Charge: p.Charge})
}

// snippet: end

// Package billing is the service that invoices orders and has them paid.
package billing

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/events"
	"github.com/postroom/postroom/examples/shop/payments"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
)

// WebhookSource is the topic under which the provider's webhooks enter the inbox.
const WebhookSource = "provider"

// Tables returns the SQL for the service's own tables. An order may have any number of invoices,
// so that only the inbox stands between a duplicate and a second bill.
func Tables(schema string) string {
	return `CREATE TABLE ` + schema + `.invoices (order_id text NOT NULL, cents bigint NOT NULL, paid boolean)`
}

// A Service keeps invoices in one schema.
type Service struct {
	insertInvoice, settleInvoice string
	publisher                    *events.Publisher
	payments                     *payments.Payments
}

// New declares the service's payments on store.
func New(schema string, box outbox.Enqueuer, store *once.Store, providerURL string) (s *Service, err error) {
	s = &Service{
		insertInvoice: `INSERT INTO ` + schema + `.invoices (order_id, cents) VALUES ($1, $2)`,
		settleInvoice: `UPDATE ` + schema + `.invoices SET paid = $2 WHERE order_id = $1`,
		publisher:     events.NewPublisher(box),
	}
	s.payments, err = payments.New(store, providerURL, s.settle)
	return s, err
}

// snippet: handle

// Bill runs in the transaction that records the message as handled, so it takes effect once.
func (s *Service) Bill(ctx context.Context, tx *sqlx.Tx, m inbox.Event[events.OrderPlaced]) error {
	if _, err := tx.ExecContext(ctx, s.insertInvoice, m.Data.OrderID, m.Data.TotalCents); err != nil {
		return err
	}
	return s.payments.Submit(ctx, tx, payments.Payment{OrderID: m.Data.OrderID, Cents: m.Data.TotalCents})
}

// snippet: end

// HandleWebhook takes the provider's word on a payment.
func (s *Service) HandleWebhook(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
	return s.payments.HandleWebhook(ctx, tx, m.Payload)
}

// settle commits together with the payment's result.
func (s *Service) settle(ctx context.Context, tx *sqlx.Tx, o payments.Outcome) error {
	if _, err := tx.ExecContext(ctx, s.settleInvoice, o.Input.OrderID, o.Err == nil); err != nil {
		return err
	}
	return s.publisher.InvoiceSettled(ctx, tx, events.InvoiceSettled{OrderID: o.Input.OrderID, Paid: o.Err == nil})
}

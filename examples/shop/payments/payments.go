// Package payments charges each order's card once, at a provider that does not deduplicate.
package payments

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

// Payments is the charge operation.
type Payments struct {
	charge *once.Operation[Payment, Receipt]
}

// An Outcome is how a payment ended.
type Outcome = once.Outcome[Payment, Receipt]

// New declares the operation on store. Settled writes what follows from each payment's result.
func New(store *once.Store, providerURL string, settled func(context.Context, *sqlx.Tx, Outcome) error) (*Payments, error) {
	client, err := NewClient(providerURL)
	if err != nil {
		return nil, err
	}
	// The times suit a provider on the same machine. The defaults suit a real one.
	// snippet: declare
	charge, err := once.Declare(store, once.Spec[Payment, Receipt]{
		Name:       "charge",
		Owner:      "payments",
		Call:       client.Charge,
		Lookup:     client.Find,
		OnResult:   settled,
		Retry:      retry.Policy{MaxAttempts: 10, BaseWait: 50 * time.Millisecond},
		Timeout:    time.Second,
		Allowance:  2 * time.Second,
		LookupWait: 200 * time.Millisecond,
		Retention:  90 * 24 * time.Hour,
	})
	// snippet: end
	if err != nil {
		return nil, err
	}
	return &Payments{charge}, nil
}

// snippet: submit

// Submit has the order charged, if tx commits.
func (p *Payments) Submit(ctx context.Context, tx *sqlx.Tx, pay Payment) error {
	return p.charge.Submit(ctx, tx, once.NewKey("order", pay.OrderID).Step("charge"), pay)
}

// snippet: end

// snippet: webhook

// HandleWebhook applies one of the provider's webhooks, in an inbox handler's transaction.
func (p *Payments) HandleWebhook(ctx context.Context, tx *sqlx.Tx, body []byte) error {
	var e provider.Event
	if err := json.Unmarshal(body, &e); err != nil {
		return retry.Permanent(fmt.Errorf("read a webhook: %w", err))
	}
	switch c := e.Data; c.Status {
	case provider.Succeeded:
		return p.charge.Confirm(ctx, tx, once.Key(c.Key), once.Result[Receipt]{Value: Receipt{c.Cents}, Reference: c.ID})
	case provider.Declined:
		return p.charge.Reject(ctx, tx, once.Key(c.Key), c.ID, "the card was declined")
	}
	return nil // "pending" is no news, whenever it arrives
}

// snippet: end

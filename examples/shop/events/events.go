// Package events is the contract between the shop's services.
package events

import "errors"

// snippet: declare

//go:generate go tool outboxgen

// OrderPlaced records that a customer confirmed an order.
//
//outbox:event order.placed topic=shop.orders key=OrderID id=OrderID
type OrderPlaced struct {
	OrderID    string `json:"order_id"`
	TotalCents int64  `json:"total_cents"`
}

// snippet: end

// Validate runs before the event is enqueued, and before it is handled.
func (e OrderPlaced) Validate() error {
	if e.TotalCents <= 0 {
		return errors.New("total_cents must be positive")
	}
	return nil
}

// InvoiceSettled records how an order's payment ended.
//
//outbox:event invoice.settled topic=shop.invoices key=OrderID
type InvoiceSettled struct {
	OrderID string `json:"order_id"`
	Paid    bool   `json:"paid"`
}

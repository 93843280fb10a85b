// Package shop has the events of an ordinary service.
package shop

import (
	"errors"
	"net/netip"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/gen/golden/money"
)

//go:generate go tool outboxgen

//outbox:api title="Shop events" version=2.1.0

// snippet: declare

// OrderPlaced records that a customer confirmed an order.
//
//outbox:event order.placed topic=orders key=OrderID id=OrderID
type OrderPlaced struct {
	OrderID string `json:"order_id"`
	// TotalCents includes tax.
	TotalCents int64 `json:"total_cents"`
}

// Validate is called before the event is enqueued, and before it is handled.
func (e OrderPlaced) Validate() error {
	if e.TotalCents < 0 {
		return ErrNegativeTotal
	}
	return nil
}

// snippet: end

// ErrNegativeTotal is why an order is not valid.
var ErrNegativeTotal = errors.New("the total is negative")

// An OrderID names an order.
type OrderID string

// A Warehouse has a String method, which keys and ids must not use.
type Warehouse uint16

func (Warehouse) String() string { return "a warehouse" }

// A ParcelID is a UUID without its methods.
type ParcelID uuid.UUID

// A Customer is nested in events.
type Customer struct {
	ID uuid.UUID `json:"id"`
}

// Tenant is embedded in events.
type Tenant struct {
	TenantID *int32 `json:"tenant_id"`
}

type (
	// PaymentRequested asks for one attempt to charge an order.
	//
	// Attempts count from 1:
	//
	//	payment.requested:ORD-1042:1
	//
	//outbox:event payment.requested topic=payments key=OrderID id=OrderID,Attempt
	PaymentRequested struct {
		OrderID OrderID      `json:"order_id"`
		Attempt int          `json:"attempt"`
		Amount  money.Amount `json:"amount"`
	}

	//outbox:event refund.sent topic=payments key=To.IBAN
	RefundSent struct {
		To money.Account `json:"to"`
	}
)

// OrderShipped has a key and an id of every other kind.
//
//outbox:event order.shipped topic=orders key=Tenant.TenantID,Customer.ID id=Parcel,Warehouse,Scanner
type OrderShipped struct {
	*Tenant
	Customer  *Customer  `json:"customer"`
	Parcel    ParcelID   `json:"parcel"`
	Warehouse Warehouse  `json:"warehouse"`
	Scanner   netip.Addr `json:"scanner"`
}

//outbox:event page.viewed topic=clicks
type PageViewed struct {
	Path  string `json:"path"`
	Extra any    `json:"extra,omitempty"`
}

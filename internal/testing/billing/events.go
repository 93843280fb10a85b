// Package billing has an event in each of a schema registry's formats, for tests.
package billing

import (
	"time"

	"github.com/google/uuid"
)

//go:generate go tool outboxgen

// snippet: declare

// InvoiceIssued records that an invoice was sent.
//
//outbox:event invoice.issued topic=invoices key=InvoiceID id=InvoiceID schema=avro key-schema=avro
type InvoiceIssued struct {
	InvoiceID  string    `json:"invoice_id"`
	TotalCents int64     `json:"total_cents"`
	IssuedAt   time.Time `json:"issued_at"`
	Customer   uuid.UUID `json:"customer"`
	Lines      []Line    `json:"lines"`
	Note       *string   `json:"note,omitempty"`
}

// snippet: end

// A Line is one item of an invoice.
type Line struct {
	SKU      string `json:"sku"`
	Quantity int32  `json:"quantity"`
}

// RefundMade records that money went back.
//
//outbox:event refund.made topic=refunds key=Shop,Number id=Shop,Number schema=json key-schema=json
type RefundMade struct {
	Shop   string  `json:"shop"`
	Number int64   `json:"number"`
	Cents  int64   `json:"cents"`
	Note   *string `json:"note,omitempty"`
}

// ReminderSent has no schema.
//
//outbox:event reminder.sent topic=reminders key=InvoiceID
type ReminderSent struct {
	InvoiceID string `json:"invoice_id"`
}

// Package imported has other teams' events: imported from the files in theirs, and some declared by hand.
package imported

// snippet: generate
//go:generate go tool outboxgen import theirs/payments.yaml --param env=prod --id paymentId
//go:generate go tool outboxgen import theirs/parcel.schema.json --topic parcels --id parcel_id,scan
//go:generate go tool outboxgen import theirs/refund.avsc --topic refunds --id refund_id
// snippet: end

// snippet: consumed

// StockCounted is written by the warehouse's Java service.
//
//outbox:event stock.counted topic=stock consumed id=CountID
type StockCounted struct {
	CountID string `json:"countId"`
	Units   int64  `json:"units"`
}

// snippet: end

// snippet: changed

// OrderChanged leaves out the envelope's ts_ms and source, which can differ when Debezium repeats a change.
//
//outbox:event order.changed topic=shop.public.orders consumed
type OrderChanged struct {
	Op     string    `json:"op"`
	Before *OrderRow `json:"before"`
	After  *OrderRow `json:"after"`
}

// An OrderRow has the columns that the handler needs.
type OrderRow struct {
	ID       int64  `json:"id"`
	Status   string `json:"status"`
	Total    string `json:"total"`
	PlacedAt string `json:"placed_at"`
}

// snippet: end

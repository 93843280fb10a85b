// Package imported has other teams' events: imported from the files in theirs, and one declared by hand.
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

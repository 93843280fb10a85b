// Package events is the contract between the checkout's services.
// Each service has a topic, keyed by the order, so its events about one order arrive in order.
package events

//go:generate go tool outboxgen

// OrderPlaced asks for one item to be reserved.
//
//outbox:event order.placed topic=checkout.orders key=OrderID id=OrderID
type OrderPlaced struct {
	OrderID string `json:"order_id"`
	Item    string `json:"item"`
}

// snippet: expired

// OrderExpired is scheduled when an order is placed, and cancelled when it ends.
//
//outbox:event order.expired topic=checkout.orders key=OrderID id=OrderID
type OrderExpired struct {
	OrderID string `json:"order_id"`
}

// snippet: end

// ChargeRequested asks for an order to be paid.
//
//outbox:event charge.requested topic=checkout.orders key=OrderID id=OrderID
type ChargeRequested struct {
	OrderID string `json:"order_id"`
	Cents   int64  `json:"cents"`
}

// OrderConfirmed records that an order is reserved and paid.
//
//outbox:event order.confirmed topic=checkout.orders key=OrderID id=OrderID
type OrderConfirmed struct {
	OrderID string `json:"order_id"`
}

// OrderCancelled asks each service to undo what it did for an order.
//
//outbox:event order.cancelled topic=checkout.orders key=OrderID id=OrderID
type OrderCancelled struct {
	OrderID string `json:"order_id"`
}

// StockChecked answers [OrderPlaced].
//
//outbox:event stock.checked topic=checkout.stock key=OrderID id=OrderID
type StockChecked struct {
	OrderID  string `json:"order_id"`
	Reserved bool   `json:"reserved"`
}

// ChargeSettled answers [ChargeRequested]. It has no id of its own, since a charge that a person reopens settles again.
//
//outbox:event charge.settled topic=checkout.payments key=OrderID
type ChargeSettled struct {
	OrderID string `json:"order_id"`
	Paid    bool   `json:"paid"`
}

// Package names takes the names that generated code would like, and uses some that are yet to be generated.
package names

import (
	outboxOrder "strings"
)

//go:generate go tool outboxgen

// These are the names of generated declarations and of imports.
type (
	Publisher     struct{}
	PublisherGen  struct{}
	ThingsHandler struct{}
	context       struct{}
	outbox        struct{}
	event         struct{}
	sqlx          struct{}
)

// Taken keeps the names above in use.
var Taken = []any{context{}, outbox{}, event{}, sqlx{}, outboxOrder.ToUpper}

// HandleOrder is the user's own.
func HandleOrder() {}

// A Service holds a generated type.
type Service struct{ Events *PublisherGen2 }

// OrderMessage is the user's own method on a generated type.
func (*PublisherGen2) OrderMessage() string { return EventOrder }

//outbox:event order topic=things
type Order struct{ N int }

//outbox:event order-batch topic=things
type OrderBatch struct{ N int }

//outbox:event order.batch topic=2fa
type WithCodec struct{ N int }

//outbox:event messages topic=_
type Messages struct{ N int }

//outbox:event read.byte topic=things
type ReadByte struct{ N int }

//outbox:event cjk topic=things key=番号
type 注文 struct{ 番号, N int }

// These are the names of generated parameters.

//outbox:event param topic=things key=N version=1
type e struct{ N int }

//outbox:event param topic=things key=N version=2
type next struct{ N int }

//outbox:upgrade
func old(from e) next { return next{N: from.N + 1} }

//outbox:event ctx topic=things
type ctx struct{ N int }

// SomeOrder lets other packages use a type that they cannot name.
var SomeOrder = 注文{番号: 1}

// Package stepwise lets package inboxtest run an inbox one step at a time, without that being public API.
// R is inbox.Record and O is inbox.Outcome, which this package cannot import.
package stepwise

import (
	"context"

	"github.com/postroom/postroom/internal/pg/pgtx"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/outbox"
)

// A Consumer is an inbox's settings and handlers.
type Consumer[R, O any] interface {
	// Stepper returns another replica of the consumer, on db.
	Stepper(db pgtx.DB) Stepper[R, O]
}

// A Stepper is a replica that does nothing unasked.
type Stepper[R, O any] interface {
	// Store has the replica's tables.
	Store() *inboxstore.Replica
	// Record writes a message as the relay would.
	Record(outbox.Message) R
	// Process takes a record to its outcome.
	Process(ctx context.Context, r R, noDeadline bool) (O, error)
	// Retry runs each key's first parked message, whatever its time, and those behind it if it succeeds.
	Retry(context.Context) ([]O, error)
}

// A Link is embedded in an inbox. It adds nothing that is exported.
type Link[R, O any] struct {
	db       pgtx.DB
	consumer Consumer[R, O]
}

// NewLink returns the Link of an inbox on db.
func NewLink[R, O any](db pgtx.DB, c Consumer[R, O]) Link[R, O] { return Link[R, O]{db, c} }

func (l Link[R, O]) link() Link[R, O] { return l } //nolint:unused // Of calls it through an interface

// An Inbox is one that embeds a Link, whatever its driver.
type Inbox[R, O any] interface {
	comparable
	link() Link[R, O]
}

// Of returns what an inbox is made of.
func Of[R, O any, I Inbox[R, O]](inbox I) (pgtx.DB, Consumer[R, O]) {
	l := inbox.link()
	return l.db, l.consumer
}

// Unavailable is the result of a step that met an outage, and changed nothing.
const Unavailable = "unavailable"

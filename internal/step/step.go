// Package step lets package flowtest run inboxes and operations one step at a time, without that being public API.
package step

import (
	"context"
	"time"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
)

// An Inbox is a replica of a consumer that does nothing unasked. Its steps return what became of each message, for people.
type Inbox interface {
	Name() string
	// Topics ends registration, and returns Kafka's names of the routes' topics, and of more.
	Topics(more []string) ([]string, error)
	// Process takes a record to its outcome.
	Process(context.Context, event.Record) (string, error)
	// Wake makes due the messages whose operations are resolved.
	Wake(context.Context) error
	// Retry runs a parked message if it is due, and those behind it while they succeed.
	Retry(ctx context.Context, row int64) ([]string, error)
}

// Operations is a worker that does nothing unasked.
type Operations interface {
	Declares(name string) bool
	// Work does what is due for a key, and returns what came of it, for people. That is empty if it could do nothing.
	// A wait for a probe that ends after agedAt is not over, whatever the database's clock says.
	Work(ctx context.Context, name, key string, agedAt time.Time) (string, error)
}

// A Target is an inbox or a store of operations. One of its functions is set.
type Target struct {
	DB         pgtx.DB
	Schema     pgschema.Name
	Inbox      func() Inbox
	Operations func() Operations
}

// A Link is embedded in an inbox or a store. It adds nothing that is exported.
type Link struct{ linked *Target }

// NewLink returns the Link to t.
func NewLink(t Target) Link { return Link{&t} }

func (l Link) target() *Target { return l.linked }

// A Part embeds a Link.
type Part interface{ target() *Target }

// Of returns what p links to, which is the same on each call.
func Of(p Part) *Target { return p.target() }

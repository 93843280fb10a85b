// Package inboxhook lets inboxtest drive an inbox step by step, without that being public API.
package inboxhook

import (
	"context"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/outbox"
)

// A Driver is an inbox without its background workers. R is inbox.Record and O is inbox.Outcome.
type Driver[R, O any] struct {
	// Record writes a message as the relay would.
	Record func(outbox.Message) R
	// Process settles a record. beforeCommit, if not nil, can fail a transaction whose handler succeeded.
	Process func(ctx context.Context, r R, beforeCommit func() error) (O, error)
	// ProcessUntimed settles a record without regard to its deadline.
	ProcessUntimed func(context.Context, R) (O, error)
	// Retry gives each key's first parked message a turn, whatever its time, and those behind it if it succeeds.
	Retry func(context.Context) ([]O, error)
	// Parked lists the messages that are not closed.
	Parked func(context.Context) ([]inboxstore.Parked, error)
	// Decide redrives or discards parked messages.
	Decide func(ctx context.Context, ids []int64, redrive bool) error
}

// Open takes an *inbox.Inbox and returns its Driver. Package inbox sets it when it is initialised.
var Open func(inbox any) any

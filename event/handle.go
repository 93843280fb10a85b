// Package event is what generated code, kafkaio and telemetry need of an inbox. Programs know its types by their names in package inbox.
//
// It stands apart so that a service that only publishes links no inbox.
package event

import (
	"context"
	"time"

	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// Config tunes a typed handler. The zero value is ready to use.
type Config struct {
	// Codec decodes the payloads. Two messages with one id are compared as it decodes them. Nil means [outbox.JSON].
	Codec outbox.Codec
	// SkipTombstones keeps tombstones from the handler, whose Data is then never nil. They count as applied.
	SkipTombstones bool

	// These are as in inbox.Route.
	Retry     retry.Policy
	Timeout   time.Duration
	Retention time.Duration
	BatchSize int
}

// An Inbox is an *inbox.Inbox or a *pgxinbox.Inbox. Tx is the transaction that its handlers take.
type Inbox[Tx any] interface {
	Register(Registration[Tx])
}

// A Registration is a typed handler without its type. The functions of this package make it.
type Registration[Tx any] struct {
	Topic, Type, ContentType string
	Version                  int
	// Upgrades is whether Decode knows older versions.
	Upgrades bool
	// Consumed is set for another team's event, whose records may have no type and no id.
	Consumed *outbox.Consumed
	// ID, unless nil, makes the id of such a record from what Decode returned.
	ID func(event any) (string, error)
	// SkipsTombstones is whether Handle does nothing for one.
	SkipsTombstones bool
	// Decode returns a pointer to the event.
	Decode  func(context.Context, outbox.Codec, outbox.Envelope, []byte) (any, error)
	Configs []Config
	// Batch is whether Handle takes more than one message.
	Batch bool
	// Handle gets each message with what Decode returned for it, or nil for a tombstone.
	Handle func(ctx context.Context, tx Tx, msgs []Message, data []any) error
}

func registration[T, Tx any](t *outbox.EventType[T], cfg []Config) Registration[Tx] {
	r := Registration[Tx]{
		Topic: t.Topic, Type: t.Name, ContentType: t.ContentType, Version: t.Version, Upgrades: t.Older != nil, Configs: cfg,
		Decode: func(ctx context.Context, codec outbox.Codec, env outbox.Envelope, payload []byte) (any, error) {
			return t.Decode(ctx, codec, env, payload)
		},
	}
	if r.Consumed = t.Consumed; t.Consumed != nil && t.ID != nil {
		r.ID = func(event any) (string, error) { return t.MessageID(event.(*T)) }
	}
	return r
}

func eventOf[T any](m Message, data any) Event[T] {
	e := Event[T]{Message: m, Tombstone: data == nil}
	e.Data, _ = data.(*T)
	return e
}

// Handle registers h for one type of event, given at most one Config.
//
// A message that cannot be decoded, is not valid or has an unknown version does not reach h.
// It becomes a dead letter, which can be redriven after a deploy.
func Handle[T, Tx any](in Inbox[Tx], t *outbox.EventType[T], h func(context.Context, Tx, Event[T]) error, cfg ...Config) {
	r := registration[T, Tx](t, cfg)
	if h != nil {
		r.Handle = func(ctx context.Context, tx Tx, msgs []Message, data []any) error {
			return h(ctx, tx, eventOf[T](msgs[0], data[0]))
		}
	}
	in.Register(r)
}

// HandleBatch is [Handle] for a handler that takes whatever messages are ready.
func HandleBatch[T, Tx any](in Inbox[Tx], t *outbox.EventType[T], h func(context.Context, Tx, []Event[T]) error, cfg ...Config) {
	r := registration[T, Tx](t, cfg)
	if r.Batch = true; h != nil {
		r.Handle = func(ctx context.Context, tx Tx, msgs []Message, data []any) error {
			events := make([]Event[T], len(msgs))
			for i, m := range msgs {
				events[i] = eventOf[T](m, data[i])
			}
			return h(ctx, tx, events)
		}
	}
	in.Register(r)
}

// On is [Handle] for a handler that takes only the event. It never sees a tombstone.
func On[T, Tx any](in Inbox[Tx], t *outbox.EventType[T], h func(context.Context, Tx, *T) error, cfg ...Config) {
	r := registration[T, Tx](t, cfg)
	if r.SkipsTombstones = true; h != nil {
		r.Handle = func(ctx context.Context, tx Tx, _ []Message, data []any) error {
			if e, ok := data[0].(*T); ok {
				return h(ctx, tx, e)
			}
			return nil
		}
	}
	in.Register(r)
}

package inbox

import (
	"context"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// An Event is a message with its payload decoded, validated and upgraded to T.
// The Message is as it was sent, so its Version may be an older one.
type Event[T any] struct {
	Message
	// Data is nil for a tombstone, and never otherwise.
	Data *T
	// Tombstone is whether the message has no payload, which says that its key was deleted.
	Tombstone bool
}

// EventConfig tunes a typed handler. The zero value is ready to use.
type EventConfig struct {
	// Codec decodes the payloads. Nil means [outbox.JSON].
	Codec outbox.Codec

	// These are as in [Route].
	Retry     retry.Policy
	Timeout   time.Duration
	Retention time.Duration
	BatchSize int
}

// HandleEvent is [Inbox.Handle] for one type of event, given at most one EventConfig. It is for
// the code that outboxgen writes.
//
// A message that cannot be decoded, is not valid or has an unknown version does not reach h.
// It becomes a dead letter, which can be redriven after a deploy.
func HandleEvent[T any](in *Inbox, t *outbox.EventType[T], h func(context.Context, *sqlx.Tx, Event[T]) error, cfg ...EventConfig) {
	route, codec, err := eventRoute(t, h != nil, cfg)
	if err != nil {
		in.refuse(err)
		return
	}
	in.Handle(route, func(ctx context.Context, tx *sqlx.Tx, m Message) error {
		event, err := decodeEvent(ctx, t, codec, m)
		if err != nil {
			return err
		}
		return h(ctx, tx, event)
	})
}

// HandleEventBatch is [HandleEvent] for [Inbox.HandleBatch].
func HandleEventBatch[T any](in *Inbox, t *outbox.EventType[T], h func(context.Context, *sqlx.Tx, []Event[T]) error, cfg ...EventConfig) {
	route, codec, err := eventRoute(t, h != nil, cfg)
	if err != nil {
		in.refuse(err)
		return
	}
	in.HandleBatch(route, func(ctx context.Context, tx *sqlx.Tx, batch []Message) (err error) {
		events := make([]Event[T], len(batch))
		for i, m := range batch {
			if events[i], err = decodeEvent(ctx, t, codec, m); err != nil {
				return err // the inbox splits the batch until m fails alone
			}
		}
		return h(ctx, tx, events)
	})
}

func eventRoute[T any](t *outbox.EventType[T], hasHandler bool, cfgs []EventConfig) (Route, outbox.Codec, error) {
	var cfg EventConfig
	if len(cfgs) > 0 {
		cfg = cfgs[0]
	}
	switch {
	case !hasHandler:
		return Route{}, nil, fmt.Errorf("inbox: the handler of %s is nil", t.Name)
	case len(cfgs) > 1:
		return Route{}, nil, fmt.Errorf("inbox: the handler of %s has %d EventConfigs; give one", t.Name, len(cfgs))
	case cfg.Codec == nil && !wire.IsJSON(t.ContentType):
		return Route{}, nil, fmt.Errorf("inbox: %s has content type %s; set EventConfig.Codec", t.Name, t.ContentType)
	}
	return Route{
		Topic: t.Topic, Type: t.Name,
		Retry: cfg.Retry, Timeout: cfg.Timeout, Retention: cfg.Retention, BatchSize: cfg.BatchSize,
	}, cfg.Codec, nil
}

func decodeEvent[T any](ctx context.Context, t *outbox.EventType[T], codec outbox.Codec, m Message) (Event[T], error) {
	if m.Payload == nil {
		return Event[T]{Message: m, Tombstone: true}, nil
	}
	env := outbox.Envelope{Topic: m.Topic, Type: m.Type, Version: m.Version}
	if codec != nil { // the default reads no header
		env.Headers = make(map[string]string, len(m.Headers))
		for _, h := range m.Headers {
			env.Headers[h.Name] = string(h.Value)
		}
	}
	data, err := t.Decode(ctx, codec, env, m.Payload)
	return Event[T]{Message: m, Data: data}, err
}

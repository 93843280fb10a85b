package inbox

import (
	"context"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/canon"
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
	// Codec decodes the payloads. Two messages with one id are compared as it decodes them. Nil means [outbox.JSON].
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
	r, codec, err := eventRoute(t, h != nil, cfg)
	if err != nil {
		in.engine.routes.refuse(err)
		return
	}
	in.engine.routes.add(&route{Route: r, decoder: decoderOf(t, codec), one: func(ctx context.Context, tx pgtx.Tx, m Message) error {
		event, err := decodeEvent(ctx, t, codec, m)
		if err != nil {
			return err
		}
		return h(ctx, sqlxOf(tx), event)
	}})
}

// HandleEventBatch is [HandleEvent] for [Inbox.HandleBatch].
func HandleEventBatch[T any](in *Inbox, t *outbox.EventType[T], h func(context.Context, *sqlx.Tx, []Event[T]) error, cfg ...EventConfig) {
	r, codec, err := eventRoute(t, h != nil, cfg)
	if err != nil {
		in.engine.routes.refuse(err)
		return
	}
	in.engine.routes.add(&route{Route: r, decoder: decoderOf(t, codec), many: func(ctx context.Context, tx pgtx.Tx, batch []Message) (err error) {
		events := make([]Event[T], len(batch))
		for i, m := range batch {
			if events[i], err = decodeEvent(ctx, t, codec, m); err != nil {
				return err // the inbox splits the batch until m fails alone
			}
		}
		return h(ctx, sqlxOf(tx), events)
	}})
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

// decoderOf returns nil for plain JSON in one version, which is compared as it is.
func decoderOf[T any](t *outbox.EventType[T], codec outbox.Codec) *decoder {
	if isPlain(codec) && t.Older == nil {
		return nil
	}
	return &decoder{codec: !isPlain(codec), decode: func(ctx context.Context, m Message) (any, error) { return decode(ctx, t, codec, m) }}
}

func isPlain(codec outbox.Codec) bool {
	switch codec.(type) {
	case nil, outbox.JSON, *outbox.JSON:
		return true
	}
	return false
}

func decodeEvent[T any](ctx context.Context, t *outbox.EventType[T], codec outbox.Codec, m Message) (Event[T], error) {
	event := Event[T]{Message: m, Tombstone: m.Payload == nil}
	if event.decoding = nil; event.Tombstone {
		return event, nil
	}
	if m.decoding != nil {
		if early := m.decoding.early.Swap(nil); early != nil { // only once, as a handler may change the event
			event.Data, _ = early.event.(*T)
			return event, early.err
		}
	}
	var err error
	event.Data, err = decode(ctx, t, codec, m)
	return event, err
}

func decode[T any](ctx context.Context, t *outbox.EventType[T], codec outbox.Codec, m Message) (*T, error) {
	env := outbox.Envelope{Topic: m.Topic, Type: m.Type, Version: m.Version}
	if !isPlain(codec) { // the default reads no header
		env.Headers = make(map[string]string, len(m.Headers))
		for _, h := range m.Headers {
			env.Headers[h.Name] = string(h.Value)
		}
		codec = summingCodec{codec, m}
	}
	data, err := t.Decode(ctx, codec, env, m.Payload)
	if err == nil && t.Older != nil && m.decoding != nil && m.decoding.upgraded.Load() == nil {
		m.decoding.upgraded.Store(m.upgradedSumOf(t.Version, data))
	}
	return data, err
}

// A summingCodec notes an event's sum before it is validated or upgraded, since a deploy may change either step.
type summingCodec struct {
	outbox.Codec
	m Message
}

func (c summingCodec) Decode(ctx context.Context, env outbox.Envelope, payload []byte, event any) error {
	err := c.Codec.Decode(ctx, env, payload, event)
	if d := c.m.decoding; err == nil && d != nil && d.sent.Load() == nil {
		d.sent.Store(new(c.m.sum(func(b []byte) ([]byte, bool) { return canon.AppendValue(b, event) })))
	}
	return err
}

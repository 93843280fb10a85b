package inbox

import (
	"bytes"
	"context"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/canon"
	"github.com/postroom/postroom/internal/wire/notes"
	"github.com/postroom/postroom/outbox"
)

// An Event is a message with its payload decoded, validated and upgraded to T.
type Event[T any] = event.Event[T]

// EventConfig tunes a typed handler. The zero value is ready to use.
type EventConfig = event.Config

// HandleEvent is [event.Handle] on an [Inbox].
func HandleEvent[T any](in *Inbox, t *outbox.EventType[T], h func(context.Context, *sqlx.Tx, Event[T]) error, cfg ...EventConfig) {
	event.Handle(in, t, h, cfg...)
}

// HandleEventBatch is [event.HandleBatch] on an [Inbox].
func HandleEventBatch[T any](in *Inbox, t *outbox.EventType[T], h func(context.Context, *sqlx.Tx, []Event[T]) error, cfg ...EventConfig) {
	event.HandleBatch(in, t, h, cfg...)
}

// Register adds a typed handler. It is for the code that outboxgen writes.
func (in *Of[Tx]) Register(r event.Registration[Tx]) {
	t, err := newTyped(r)
	if err != nil {
		in.engine.routes.refuse(err)
		return
	}
	added := &route{version: r.Version, consumed: t.consumed(), Route: Route{
		Topic: r.Topic, Type: r.Type,
		Retry: t.cfg.Retry, Timeout: t.cfg.Timeout, Retention: t.cfg.Retention, BatchSize: t.cfg.BatchSize,
	}}
	if codec := !isPlain(t.cfg.Codec); codec || r.Upgrades { // plain JSON in one version is compared as it is
		added.decoder = &decoder{codec: codec, decode: t.decode}
	}
	in.add(added, t.handle, r.Batch)
}

// typed decodes messages for a typed handler.
type typed[Tx any] struct {
	event.Registration[Tx]
	cfg EventConfig
}

func newTyped[Tx any](r event.Registration[Tx]) (*typed[Tx], error) {
	t := &typed[Tx]{Registration: r}
	if len(r.Configs) > 0 {
		t.cfg = r.Configs[0]
	}
	switch {
	case r.Handle == nil:
		return nil, fmt.Errorf("inbox: the handler of %s is nil", r.Type)
	case len(r.Configs) > 1:
		return nil, fmt.Errorf("inbox: the handler of %s has %d EventConfigs; give one", r.Type, len(r.Configs))
	case t.cfg.Codec == nil && !wire.IsJSON(r.ContentType):
		return nil, fmt.Errorf("inbox: %s has content type %s; set EventConfig.Codec", r.Type, r.ContentType)
	}
	return t, nil
}

func (t *typed[Tx]) handle(ctx context.Context, tx Tx, batch []Message) error {
	msgs, data := make([]Message, 0, len(batch)), make([]any, 0, len(batch))
	for _, m := range batch {
		if m.Payload == nil && t.cfg.SkipTombstones {
			continue
		}
		e, err := t.dataOf(ctx, m)
		if err != nil {
			return err // the inbox splits a batch until m fails alone
		}
		notes.Of(&m).Decoding = nil
		msgs, data = append(msgs, m), append(data, e)
	}
	if len(msgs) == 0 {
		return nil
	}
	return t.Handle(ctx, tx, msgs, data)
}

// dataOf returns nil for a tombstone.
func (t *typed[Tx]) dataOf(ctx context.Context, m Message) (any, error) {
	switch d := decodingOf(&m); {
	case m.Payload == nil:
		return nil, nil
	case d == nil:
	case !bytes.Equal(d.payload, m.Payload): // middleware has replaced it
		notes.Of(&m).Decoding = nil
	default:
		if early := d.early.Swap(nil); early != nil { // only once, as a handler may change the event
			return early.event, early.err
		}
	}
	return t.decode(ctx, m)
}

func (t *typed[Tx]) decode(ctx context.Context, m Message) (any, error) {
	env, codec := outbox.Envelope{Topic: m.Topic, Type: m.Type, Version: m.Version}, t.cfg.Codec
	if !isPlain(codec) { // the default reads no header
		env.Headers = make(map[string]string, len(m.Headers))
		for _, h := range m.Headers {
			env.Headers[h.Name] = string(h.Value)
		}
		codec = summingCodec{codec, m}
	}
	data, err := t.Decode(ctx, codec, env, m.Payload)
	if d := decodingOf(&m); err == nil && t.Upgrades && d != nil && d.upgraded.Load() == nil {
		d.upgraded.Store(upgradedSumOf(&m, t.Version, data))
	}
	return data, err
}

func isPlain(codec outbox.Codec) bool {
	switch codec.(type) {
	case nil, outbox.JSON, *outbox.JSON:
		return true
	}
	return false
}

// A summingCodec notes an event's sum before it is validated or upgraded, since a deploy may change either step.
type summingCodec struct {
	outbox.Codec
	m Message
}

func (c summingCodec) Decode(ctx context.Context, env outbox.Envelope, payload []byte, event any) error {
	err := c.Codec.Decode(ctx, env, payload, event)
	if d := decodingOf(&c.m); err == nil && d != nil && d.sent.Load() == nil {
		d.sent.Store(new(sumOf(&c.m, func(b []byte) ([]byte, bool) { return canon.AppendValue(b, event) })))
	}
	return err
}

package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/postroom/postroom/internal/wire"
)

// One of these is named by outboxgen's output, so that output which needs
// a newer runtime, or which this one no longer supports, does not compile.
const (
	GeneratedCodeVersion1 = true
	GeneratedCodeVersion2 = true
)

// Options set what an event's declaration does not. The zero value changes nothing.
type Options struct {
	// ID replaces the message id that the declaration gives.
	ID string
	// Headers, DeliverAt and Deadline are those of [Message].
	Headers   map[string]string
	DeliverAt time.Time
	Deadline  time.Time
	// Tombstone sends no payload, which deletes the key from a compacted topic. Only the
	// event's key and id fields are read. The id differs from that of the event itself.
	Tombstone bool
}

// An EventType describes one version of an event. It is for the code that outboxgen writes.
type EventType[T any] struct {
	Name    string
	Topic   string
	Version int
	// ContentType is the payload's media type. Empty means application/json, or application/avro with an Avro schema.
	ContentType string
	// Consumed is set for another team's event.
	Consumed *Consumed
	// Schema is what a schema registry's codec needs.
	Schema Schema
	// Key returns the fields that make the key. Nil means no key.
	Key func(*T) []Field
	// ID returns the fields that make the message id. Nil means a new UUIDv7.
	ID func(*T) []Field
	// Older decodes the versions before this one, if there are any. [Upgrade] makes it.
	Older func(ctx context.Context, codec Codec, env Envelope, payload []byte) (*T, error)
}

func (t *EventType[T]) contentType() string {
	if t.Schema.Format == Avro {
		return cmp.Or(t.ContentType, "application/avro")
	}
	return cmp.Or(t.ContentType, wire.JSON)
}

// Message builds the message for event, given at most one Options. A nil codec means [JSON].
func (t *EventType[T]) Message(ctx context.Context, codec Codec, event *T, opts []Options) (Message, error) {
	msgs, err := t.messages(ctx, codec, "", []*T{event}, opts)
	if err != nil {
		return Message{}, err
	}
	return msgs[0], nil
}

// Enqueue enqueues all of events in one call of box, or none of them.
// opts is empty, or has one entry for all the events, or has one for each.
func (t *EventType[T]) Enqueue(ctx context.Context, box Enqueuer, codec Codec, tx Tx, opts []Options, events ...*T) error {
	if box == nil {
		return fmt.Errorf("outbox: %s: the publisher has no outbox; make it with NewPublisher", t.Name)
	}
	var prefix wire.Prefix
	switch box := box.(type) {
	case *Outbox:
		prefix = box.prefix
	case *Recorder:
		if codec == nil && t.Schema.Format != "" {
			codec = recorderCodec{}
		}
	}
	msgs, err := t.messages(ctx, codec, prefix, events, opts)
	if err != nil {
		return err
	}
	if r, ok := box.(*Recorder); ok {
		return t.record(ctx, r, codec, msgs)
	}
	return box.Enqueue(ctx, tx, msgs...)
}

// EnqueueValues is [EventType.Enqueue] for a slice of values.
func (t *EventType[T]) EnqueueValues(ctx context.Context, box Enqueuer, codec Codec, tx Tx, opts []Options, events []T) error {
	pointers := make([]*T, len(events))
	for i := range events {
		pointers[i] = &events[i]
	}
	return t.Enqueue(ctx, box, codec, tx, opts, pointers...)
}

// Cancel is [Outbox.Cancel] for the id of event, whose other fields are not read.
func (t *EventType[T]) Cancel(ctx context.Context, box Enqueuer, tx Tx, event *T) (bool, error) {
	canceller, ok := box.(interface {
		Cancel(context.Context, Tx, string) (bool, error)
	})
	switch {
	case !ok:
		return false, fmt.Errorf("outbox: %s: the publisher's outbox is a %T, which has no method Cancel", t.Name, box)
	case event == nil || t.ID == nil:
		return false, fmt.Errorf("outbox: %s: cancelling needs an event that declares an id", t.Name)
	}
	id, err := makeID(t.Name, t.ID(event), false)
	if err != nil {
		return false, &InvalidError{Field: "ID", Reason: fmt.Sprintf("of %s cannot be made: %v", t.Name, err)}
	}
	return canceller.Cancel(ctx, tx, id)
}

func (t *EventType[T]) messages(ctx context.Context, codec Codec, prefix wire.Prefix, events []*T, opts []Options) ([]Message, error) {
	switch {
	case len(opts) > 1 && len(opts) != len(events):
		return nil, fmt.Errorf("outbox: %s: got %d Options for %d events; give none, one for all, or one for each", t.Name, len(opts), len(events))
	case len(opts) == 1 && len(events) > 1 && opts[0].ID != "":
		return nil, fmt.Errorf("outbox: %s: %d events would share one ID, and only the first would take effect; give one Options for each", t.Name, len(events))
	}
	codec, err := chooseCodec(codec, t.contentType())
	if err != nil {
		return nil, fmt.Errorf("outbox: %s: %w", t.Name, err)
	}
	msgs := make([]Message, len(events))
	for i, event := range events {
		var o Options
		if len(opts) > 0 {
			o = opts[min(i, len(opts)-1)]
		}
		if msgs[i], err = t.message(ctx, codec, prefix, i, event, o); err != nil {
			return nil, err
		}
	}
	return msgs, nil
}

func (t *EventType[T]) message(ctx context.Context, codec Codec, prefix wire.Prefix, index int, event *T, o Options) (Message, error) {
	invalid := func(field string, cause error) (Message, error) {
		return Message{}, &InvalidError{Index: index, Field: field, Reason: fmt.Sprintf("of %s cannot be made: %v", t.Name, cause)}
	}
	if event == nil {
		return invalid("Payload", errors.New("the event is nil; for a tombstone set Options.Tombstone"))
	}
	m := Message{
		Topic: t.Topic, Type: t.Name, Version: t.Version,
		ID: o.ID, Headers: maps.Clone(o.Headers), DeliverAt: o.DeliverAt, Deadline: o.Deadline,
	}
	var err error
	if t.Key != nil && t.Schema.Key == "" {
		if m.Key, err = makeKey(t.Key(event)); err != nil {
			return invalid("Key", err)
		}
	}
	if t.ID != nil && m.ID == "" {
		if m.ID, err = makeID(t.Name, t.ID(event), o.Tombstone); err != nil {
			return invalid("ID", err)
		}
	}
	if o.Tombstone && t.Key == nil {
		return invalid("Key", errors.New("a tombstone needs a key, and the event declares none"))
	}
	if !o.Tombstone {
		if err := validate(event); err != nil {
			return Message{}, fmt.Errorf("outbox: message %d: %s is not valid: %w", index, t.Name, err)
		}
	}
	if t.Key != nil && t.Schema.Key != "" {
		keys, ok := codec.(KeyCodec)
		if !ok {
			return invalid("Key", fmt.Errorf("it has a schema, and a %T does not write such keys (see Publisher.WithCodec)", codec))
		}
		parts, err := keyParts(t.Key(event))
		if err != nil {
			return invalid("Key", err)
		}
		if m.Key, err = keys.EncodeKey(ctx, t.envelope(prefix, &m), parts); err != nil {
			return Message{}, fmt.Errorf("outbox: message %d: encode the key of %s: %w", index, t.Name, err)
		}
	}
	if o.Tombstone {
		return m, nil
	}
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	m.ContentType = t.contentType()
	if m.Payload, err = codec.Encode(ctx, t.envelope(prefix, &m), event); err != nil {
		return Message{}, fmt.Errorf("outbox: message %d: encode %s: %w", index, t.Name, err)
	}
	if m.Payload == nil {
		m.Payload = []byte{} // Protobuf encodes a zero event as no bytes, which must not become a tombstone
	}
	if len(m.Headers) == 0 {
		m.Headers = nil
	}
	return m, nil
}

func (t *EventType[T]) envelope(prefix wire.Prefix, m *Message) Envelope {
	return Envelope{
		Topic: m.Topic, TopicPrefix: string(prefix), Type: m.Type, Version: m.Version,
		ContentType: m.ContentType, Headers: m.Headers, Schema: t.Schema,
	}
}

func validate(event any) error {
	if v, ok := event.(interface{ Validate() error }); ok {
		return v.Validate()
	}
	return nil
}

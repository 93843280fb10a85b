package outbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/misfit"
)

// A Codec turns events into payloads and back. It must be safe for concurrent use.
// In both methods, event is a pointer to the event's struct.
type Codec interface {
	// Encode may add to env.Headers, which is never nil.
	Encode(ctx context.Context, env Envelope, event any) ([]byte, error)
	// Decode wraps [ErrUndecodable] if the payload is at fault, and [ErrUnavailable] if a service
	// that it needs is out of reach. Any other error is retried as a handler's would be.
	Decode(ctx context.Context, env Envelope, payload []byte, event any) error
}

// A KeyCodec is a [Codec] that also writes the keys of events that have a [Schema.Key].
type KeyCodec interface {
	Codec
	// EncodeKey is given the key's fields in their declared order. Equal fields must give equal bytes.
	EncodeKey(ctx context.Context, env Envelope, parts []KeyPart) ([]byte, error)
}

// A KeyPart is the value of one of a key's fields.
type KeyPart struct {
	Text string
	// Integer is whether the field is one. Text is then its digits.
	Integer bool
}

// A Schema describes an event to a schema registry. The zero value declares none.
type Schema struct {
	// Format is [Avro] or [JSONSchema]. It is empty for Protobuf, whose messages carry their schema.
	Format string
	// Text is the payload's schema.
	Text string
	// Key is the key's schema, if a [KeyCodec] is to write the key. For one key field it is that
	// field's type. For several it is an Avro record with a field for each, or a JSON Schema object
	// that requires a property for each, in the key's order. For Protobuf it is the full name of
	// a message with a field for each.
	Key string
}

// The values of [Schema.Format].
const (
	Avro       = "avro"
	JSONSchema = "json"
)

// An Envelope is what a [Codec] knows of a message besides its payload.
type Envelope struct {
	Topic string
	// TopicPrefix is what the outbox puts before Topic. It is set only for an event that is enqueued in an [Outbox] at once.
	TopicPrefix string
	Type        string
	Version     int
	// ContentType is the one that the event's declaration gives.
	ContentType string
	Headers     map[string]string
	// Schema is that of the Go type being written or read, so an older version's while that is decoded.
	Schema Schema
}

// ErrUndecodable marks a message that trying again will not make readable.
// The inbox makes it a dead letter at once.
var ErrUndecodable = errors.New("undecodable message")

// ErrUnavailable marks a codec's or an extractor's error as an outage. The consumer
// waits, and uses up no attempt, deadline of retries or budget.
var ErrUnavailable = errors.New("unavailable")

// JSON is the default [Codec]: encoding/json, ignoring unknown fields. A number read into
// a field of type any is a [json.Number], so that no digit is lost. An error of Decode names the
// field and its type, and quotes neither the payload nor the error of a field's own Unmarshal method.
type JSON struct{}

var errNeedsRegistry = errors.New("it declares a schema, and its consumers would not read plain JSON; give Publisher.WithCodec a client of package codec/registry")

const jsonSpace = " \t\r\n"

// Encode implements [Codec].
func (JSON) Encode(_ context.Context, env Envelope, event any) ([]byte, error) {
	if env.Schema.Format != "" {
		return nil, errNeedsRegistry
	}
	return json.Marshal(event)
}

// Decode implements [Codec].
func (JSON) Decode(_ context.Context, _ Envelope, payload []byte, event any) error {
	// encoding/json would take null for an event with every field zero.
	if string(bytes.Trim(payload, jsonSpace)) == "null" {
		return fmt.Errorf("%w: the payload is JSON null, which is neither an event nor a tombstone", ErrUndecodable)
	}
	d := json.NewDecoder(bytes.NewReader(payload))
	d.UseNumber()
	if err := d.Decode(event); err != nil {
		return fmt.Errorf("%w: %s", ErrUndecodable, misfit.Explain(err, payload, event))
	}
	if len(bytes.Trim(payload[d.InputOffset():], jsonSpace)) > 0 {
		return fmt.Errorf("%w: the payload goes on after its JSON ends at byte %d", ErrUndecodable, d.InputOffset())
	}
	return nil
}

// chooseCodec refuses to send JSON under another content type.
func chooseCodec(codec Codec, contentType string) (Codec, error) {
	if codec != nil {
		return codec, nil
	}
	if !wire.IsJSON(contentType) {
		return nil, fmt.Errorf("its content type is %s, which needs a codec (see Publisher.WithCodec and inbox.EventConfig)", contentType)
	}
	return JSON{}, nil
}

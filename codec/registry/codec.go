package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/postroom/postroom/codec/registry/internal/avroform"
	"github.com/postroom/postroom/codec/registry/internal/protoform"
	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

var _ outbox.KeyCodec = (*Client)(nil)

// protobufEvent returns nil unless the event is a Protobuf message that is sent as one.
func protobufEvent(env outbox.Envelope, event any) proto.Message {
	if m, ok := event.(proto.Message); ok && env.Schema.Format == "" && (env.ContentType == "" || !wire.IsJSON(env.ContentType)) {
		return m
	}
	return nil
}

// Encode implements [outbox.Codec]. An event that is JSON and declares no schema is written as plain JSON.
func (c *Client) Encode(ctx context.Context, env outbox.Envelope, event any) ([]byte, error) {
	var descriptor protoreflect.MessageDescriptor
	message := protobufEvent(env, event)
	if message != nil {
		descriptor = message.ProtoReflect().Descriptor()
	} else if env.Schema.Format == "" && wire.IsJSON(env.ContentType) {
		return outbox.JSON{}.Encode(ctx, env, event)
	}
	if _, forwarded := env.Headers[schemaHeader(false)]; forwarded {
		return nil, fmt.Errorf("it has the header %s, which consumers would take for its schema; remove that", schemaHeader(false))
	}
	o, err := c.own(declared(env.Schema, false, descriptor))
	if err != nil {
		return nil, err
	}
	var body []byte
	if message != nil {
		body, err = protoform.Marshal(message)
	} else if body, err = json.Marshal(event); err == nil {
		body, err = o.FromJSON(body)
	}
	if err != nil {
		return nil, err
	}
	prefix, err := c.prefixFor(ctx, env, false, o)
	if err != nil {
		return nil, err
	}
	return slices.Concat(prefix, body), nil
}

// EncodeKey implements [outbox.KeyCodec].
func (c *Client) EncodeKey(ctx context.Context, env outbox.Envelope, parts []outbox.KeyPart) ([]byte, error) {
	var descriptor protoreflect.MessageDescriptor
	if env.Schema.Format == "" {
		t, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(env.Schema.Key))
		if err != nil {
			return nil, fmt.Errorf("the program has no Protobuf message %s; import its package", env.Schema.Key)
		}
		descriptor = t.Descriptor()
	}
	o, err := c.own(declared(env.Schema, true, descriptor))
	if err != nil {
		return nil, err
	}
	body, err := o.Key(parts)
	if err != nil {
		return nil, err
	}
	prefix, err := c.prefixFor(ctx, env, true, o)
	if err != nil {
		return nil, err
	}
	return slices.Concat(prefix, body), nil
}

// Decode implements [outbox.Codec]. It also reads plain JSON, so an event can gain a schema while older messages are under way.
func (c *Client) Decode(ctx context.Context, env outbox.Envelope, payload []byte, event any) error {
	f, writer, err := c.open(ctx, false, env.Headers, payload)
	switch {
	case errors.Is(err, ErrNotEncoded) && protobufEvent(env, event) == nil && isPlainJSON(env, payload):
		return outbox.JSON{}.Decode(ctx, env, payload, event)
	case errors.Is(err, ErrNotEncoded):
		return undecodable(errors.New("the payload is not in the schema registry's wire format: no header names its schema, and it does not start with an id"))
	case err != nil:
		return err
	}
	return c.decode(ctx, env, f, writer, event)
}

// DecodeKey reads a record's key, which is all that a tombstone has. key points to a string, a number, a struct
// with the fields' JSON names, or a Protobuf message. A handler can return the error, which is as for [Client.Decode].
func (c *Client) DecodeKey(ctx context.Context, r event.Record, key any) error {
	f, writer, err := c.open(ctx, true, headersOf(r), r.Key)
	if errors.Is(err, ErrNotEncoded) {
		err = undecodable(errors.New("it is not in the schema registry's wire format; a plain key needs no decoding"))
	} else if err == nil {
		err = c.decode(ctx, outbox.Envelope{}, f, writer, key)
	}
	if err != nil {
		return fmt.Errorf("the key: %w", err)
	}
	return nil
}

func (c *Client) decode(ctx context.Context, env outbox.Envelope, f frame, writer *schema, event any) (err error) {
	switch message := protobufEvent(env, event); {
	case message != nil && writer.format == protobuf:
		return f.fault(writer.proto.Decode(f.index, f.body, message))
	case message != nil, writer.format == protobuf, env.Schema.Format != "" && env.Schema.Format != writer.format:
		return f.fault(fmt.Errorf("its format is %s, which is not that of this consumer's %T", writer.format, event))
	}
	text := f.body
	if writer.format == outbox.Avro {
		var reader *avroform.Schema
		if env.Schema.Format != "" {
			o, err := c.own(declared(env.Schema, false, nil))
			if err != nil {
				return err
			}
			reader, _ = o.form.(*avroform.Schema)
		}
		text, err = writer.avro.Resolve(reader, f.body)
	} else if c.cfg.AcceptInvalidJSON {
		text, err = writer.json.ToJSON(f.body)
	} else {
		err = writer.json.Check(f.body)
	}
	if err != nil {
		return f.fault(err)
	}
	return outbox.JSON{}.Decode(ctx, env, text, event)
}

// isPlainJSON trusts the bytes alone only for an event that is not Avro, whose fields a stray object might all lack.
func isPlainJSON(env outbox.Envelope, payload []byte) bool {
	if sent := env.Headers[wire.ContentType]; sent != "" {
		return wire.IsJSON(sent)
	}
	if env.Schema.Format == "" {
		return wire.IsJSON(env.ContentType)
	}
	return env.Schema.Format == outbox.JSONSchema && bytes.HasPrefix(bytes.TrimSpace(payload), []byte("{"))
}

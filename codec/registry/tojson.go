package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postroom/postroom/codec/registry/internal/protoform"
)

// A reading is data as JSON, with what its writer's schema says of it.
type reading struct {
	json []byte
	// format is [outbox.Avro], [outbox.JSONSchema] or protobuf.
	format string
	// name is the record's or message's full name, or a JSON Schema's title.
	name string
	// scalar is "string" or "bytes" if that is the whole Avro type, apart from null.
	scalar string
	// union is whether the JSON has the value under its branch's name, as for a topic whose schema lists its records.
	union bool
}

func (c *Client) read(ctx context.Context, isKey bool, headers map[string]string, data []byte) (*reading, error) {
	f, writer, err := c.open(ctx, isKey, headers, data)
	if err != nil {
		return nil, err
	}
	form, err := writer.form(f.index)
	if err != nil {
		return nil, f.fault(err)
	}
	r := &reading{format: writer.format, name: form.Name()}
	if writer.avro != nil {
		r.scalar, r.union = writer.avro.Scalar(), writer.avro.IsUnion()
	}
	if r.json, err = form.ToJSON(f.body); err != nil {
		return nil, f.fault(err)
	}
	return r, nil
}

// ToJSON returns a record's key or value as JSON, by its writer's schema alone. headers are the record's.
// The error is [ErrNotEncoded] if data is not in the wire format, and otherwise as for [Client.Decode].
func (c *Client) ToJSON(ctx context.Context, _ string, isKey bool, headers map[string]string, data []byte) ([]byte, error) {
	r, err := c.read(ctx, isKey, headers, data)
	if err != nil {
		return nil, err
	}
	return r.json, nil
}

// FromJSON is the reverse of [Client.ToJSON]. It encodes json under the schema of original, to be sent with the same headers.
func (c *Client) FromJSON(ctx context.Context, _ string, isKey bool, headers map[string]string, original, json []byte) ([]byte, error) {
	f, writer, err := c.open(ctx, isKey, headers, original)
	if err != nil {
		return nil, err
	}
	form, err := writer.form(f.index)
	if err != nil {
		return nil, f.fault(err)
	}
	if m, ok := form.(*protoform.Message); ok && m.HasUnknown(f.body) {
		return nil, errors.New("the original has fields that its schema does not describe, and JSON would lose them; give the bytes instead")
	}
	body, err := form.FromJSON(json)
	if err != nil {
		return nil, fmt.Errorf("the JSON does not fit schema %s: %w", f.id, err)
	}
	// Never nil, which would be a tombstone.
	return append([]byte{}, slices.Concat(original[:len(original)-len(f.body)], body)...), nil
}

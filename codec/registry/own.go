package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/postroom/postroom/codec/registry/internal/avroform"
	"github.com/postroom/postroom/codec/registry/internal/jsonform"
	"github.com/postroom/postroom/codec/registry/internal/protoform"
	"github.com/postroom/postroom/outbox"
)

// An ownKey is a schema as the program declares it: a Protobuf message, or else a format and a text.
type ownKey struct {
	format, text string
	message      protoreflect.MessageDescriptor
}

// An own is one of the program's schemas, parsed.
type own struct {
	ownKey
	form
}

func declared(schema outbox.Schema, isKey bool, message protoreflect.MessageDescriptor) ownKey {
	switch {
	case message != nil:
		return ownKey{format: protobuf, message: message}
	case isKey:
		return ownKey{format: schema.Format, text: schema.Key}
	}
	return ownKey{format: schema.Format, text: schema.Text}
}

func (c *Client) own(key ownKey) (*own, error) {
	if o, ok := c.owns.get(key); ok {
		return o, nil
	}
	form, err := key.parse()
	if err != nil {
		return nil, fmt.Errorf("the event's own schema: %w", err)
	}
	o := &own{key, form}
	c.owns.put(key, o, 0)
	return o, nil
}

func (k ownKey) parse() (form, error) {
	switch {
	case k.message != nil:
		return protoform.Own(k.message), nil
	case k.format == outbox.Avro:
		return avroform.Parse(k.text)
	case k.format == outbox.JSONSchema:
		s, err := jsonform.Parse(k.text, nil)
		if err != nil {
			return nil, err
		}
		return s, s.Fault()
	case k.format == "":
		return nil, errors.New("it declares none; add schema=avro or schema=json to its directive")
	}
	return nil, fmt.Errorf("its format is %q; use %s or %s", k.format, outbox.Avro, outbox.JSONSchema)
}

// pick chooses one of a subject's versions, which are oldest first, to write o under. The id is zero if none will do.
// A payload takes the same text, or else the newest of its shape. A key takes the oldest of its shape, so that no later version moves it.
func (o *own) pick(versions []*schema, isKey bool) (id int, index []int) {
	if !isKey {
		versions = slices.Clone(versions)
		slices.Reverse(versions)
	}
	shape := o.Shape()
	for _, s := range versions {
		if s.format != o.format {
			continue
		}
		if message, ok := o.form.(*protoform.Message); ok {
			if index = s.proto.Find(message); index != nil {
				return s.number, index
			}
		} else if form, _ := s.form(nil); form.Shape() == shape {
			if isKey || sameJSON(s.text, o.text) {
				return s.number, nil
			}
			if id == 0 {
				id = s.number
			}
		}
	}
	return id, nil
}

func sameJSON(a, b string) bool {
	var x, y any
	if json.Unmarshal([]byte(a), &x) != nil || json.Unmarshal([]byte(b), &y) != nil {
		return false
	}
	return reflect.DeepEqual(x, y)
}

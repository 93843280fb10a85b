package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/extract"
	"github.com/postroom/postroom/internal/wire"
)

// Fields say where another producer's payloads hold a message's id, type and time.
// Each is a field's name, or a path such as "metadata.event_id". Empty means that they hold none.
type Fields struct {
	// ID is a string or a number. A record without it is a dead letter, unless a consumed event declares its own id.
	ID string
	// Type is a string or an enum. A record without it is a dead letter.
	Type string
	// TypeFromSchema takes the type from the writer's schema instead: the full name of an Avro record
	// or a Protobuf message, or a JSON Schema's title.
	TypeFromSchema bool
	// Types renames the types that it lists, such as "com.shop.OrderPlaced" to "order.placed".
	Types map[string]string
	// TombstoneType is the type of a record without a payload. Its id is made of its position.
	TombstoneType string
	// Time is a timestamp, an RFC 3339 string, or seconds, milliseconds, microseconds or nanoseconds since 1970.
	// Without a usable one, the record's timestamp serves.
	Time string
}

// Extractor returns an inbox.ContextExtractor for records that carry their id or type inside the payload, which may
// also be plain JSON. It leaves the payload for the handler's codec. Records of Postroom's relay keep their own ids and types.
func (c *Client) Extractor(f Fields) func(context.Context, *event.Message) error {
	f.Types = maps.Clone(f.Types)
	return func(ctx context.Context, m *event.Message) error {
		// The relay always writes both headers. Other producers have a message_id of their own.
		if err := extract.Postroom(m); err != nil || m.ID != "" && m.Header(wire.Type) != "" {
			return err
		}
		if m.Payload == nil {
			// The time tells it from a record at that offset of an earlier topic with this name.
			m.ID = cmp.Or(m.ID, fmt.Sprintf("tombstone:%s/%d/%d/%d", m.Topic, m.Partition, m.Offset, m.Timestamp.UnixMilli()))
			m.Type = cmp.Or(f.TombstoneType, m.Type)
			return nil
		}
		if f.ID != "" {
			m.ID = ""
		}
		payload, err := c.read(ctx, false, headersOf(m.Record), m.Payload)
		if errors.Is(err, ErrNotEncoded) && json.Valid(m.Payload) {
			payload, err = &reading{json: m.Payload}, nil
		}
		if err != nil {
			return err
		}
		return f.fill(m, payload)
	}
}

func headersOf(r event.Record) map[string]string {
	headers := make(map[string]string, len(r.Headers))
	for _, h := range r.Headers {
		headers[h.Name] = string(h.Value)
	}
	return headers
}

func (f *Fields) fill(m *event.Message, payload *reading) error {
	var object map[string]json.RawMessage
	_ = json.Unmarshal(payload.json, &object) // anything else has no fields
	name := payload.name
	if payload.union && len(object) == 1 {
		name = slices.Collect(maps.Keys(object))[0]
		record := object[name]
		object = nil
		_ = json.Unmarshal(record, &object)
	}
	m.ID = cmp.Or(m.ID, scalarAt(object, f.ID))
	if t := parseTime(scalarAt(object, f.Time)); !t.IsZero() {
		m.Time = t
	}
	// Without its type a message would match no route, and be ignored.
	switch {
	case f.TypeFromSchema:
		if m.Type = name; m.Type == "" {
			return errors.New("the payload has no schema with a name, from which Fields.TypeFromSchema takes the type")
		}
	case f.Type != "":
		if m.Type = scalarAt(object, f.Type); m.Type == "" {
			return fmt.Errorf("the payload has no type in its field %s", f.Type)
		}
	}
	m.Type = cmp.Or(f.Types[m.Type], m.Type)
	return nil
}

// scalarAt returns the string or the number's digits at a path, or "". A name that has dots of its own comes first.
func scalarAt(object map[string]json.RawMessage, path string) string {
	value, found := object[path]
	if !found || path == "" {
		var inner map[string]json.RawMessage
		if name, rest, nested := strings.Cut(path, "."); nested && json.Unmarshal(object[name], &inner) == nil {
			return scalarAt(inner, rest)
		}
		return ""
	}
	var (
		text   string
		number json.Number
	)
	if json.Unmarshal(value, &text) != nil && json.Unmarshal(value, &number) == nil {
		return number.String()
	}
	return text
}

// parseTime returns the zero time for what it cannot read. A number's size gives its unit, which is right from 1973 to 5138.
func parseTime(text string) time.Time {
	switch n, err := strconv.ParseInt(text, 10, 64); {
	case err != nil:
		return parseOtherTime(text)
	case n <= 0:
		return time.Time{}
	case n < 1e11:
		return time.Unix(n, 0)
	case n < 1e14:
		return time.UnixMilli(n)
	case n < 1e17:
		return time.UnixMicro(n)
	default:
		return time.Unix(0, n)
	}
}

// parseOtherTime reads what is no integer. Python and Jackson write seconds with a fraction, and Java an offset without a colon.
func parseOtherTime(text string) time.Time {
	switch n, _ := strconv.ParseFloat(text, 64); {
	case n > 0 && n < 1e11:
		return time.UnixMicro(int64(math.Round(n * 1e6)))
	case n > 0 && n < 1e14:
		return time.UnixMicro(int64(math.Round(n * 1e3)))
	}
	t, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		t, _ = time.Parse("2006-01-02T15:04:05Z0700", text)
	}
	return t
}

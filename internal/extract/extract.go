// Package extract has the built-in extractors, which package inbox exports and a schema registry's build on.
package extract

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/notes"
)

// NilUUID is what a producer sends when it forgot to make an id. Taken as an id, it would merge unrelated messages.
const NilUUID = "00000000-0000-0000-0000-000000000000"

// Postroom is inbox.ExtractPostroom.
func Postroom(m *event.Message) error {
	m.ID = m.Header(wire.MessageID)
	return attributes(m, func(name string) string { return m.Header(name) })
}

// attributes reads all but the id. attribute takes the name of a header in binary mode.
func attributes(m *event.Message, attribute func(string) string) error {
	if m.Type = attribute(wire.Type); m.Type == wire.Untyped {
		m.Type = ""
	}
	m.ContentType = attribute(wire.ContentType)
	if t, err := time.Parse(time.RFC3339Nano, attribute(wire.Time)); err == nil {
		m.Time = t // else the record's timestamp serves
	}
	if v := attribute(wire.Version); v != "" {
		n, err := strconv.ParseInt(v, 10, 32)
		if err != nil || n < 1 {
			return fmt.Errorf("%s is not a number from 1 up", wire.Version)
		}
		m.Version = int(n)
	}
	if v := attribute(wire.Deadline); v != "" {
		t, err := time.Parse(time.RFC3339Nano, v)
		if err != nil {
			return fmt.Errorf("%s is not an RFC 3339 time", wire.Deadline)
		}
		m.Deadline = t
	}
	return nil
}

// Watermill is inbox.ExtractWatermill.
func Watermill(m *event.Message) error {
	if m.ID = m.Header("_watermill_message_uuid"); m.ID == "" {
		return Postroom(m)
	}
	m.Type, m.ContentType = m.Header("name"), m.Header(wire.ContentType)
	return nil
}

// Debezium is inbox.ExtractDebezium.
func Debezium(m *event.Message) error {
	if m.ID = string(unwrapConnect([]byte(m.Header("id")))); m.ID == "" {
		return Postroom(m)
	}
	if m.Type = string(unwrapConnect([]byte(m.Header("type")))); m.Type == "" {
		m.Type = string(unwrapConnect([]byte(m.Header("eventType"))))
	}
	m.Key = unwrapConnect(m.Key)
	Unwrap(m, unwrapConnect(m.Payload))
	return nil
}

// Unwrap replaces an envelope by its data. Only a record without a value is a tombstone, so no data is an empty payload.
func Unwrap(m *event.Message, data []byte) {
	n := notes.Of(m)
	if n.NoData = data == nil && m.Payload != nil; n.NoData {
		data = []byte{}
	}
	m.Payload = data
}

func unwrapConnect(b []byte) []byte {
	if bytes.HasPrefix(b, []byte(`{"schema":`)) {
		var envelope map[string]json.RawMessage
		if json.Unmarshal(b, &envelope) == nil && len(envelope) == 2 && envelope["payload"] != nil {
			var (
				schema struct{ Type string }
				raw    []byte
			)
			b = envelope["payload"]
			switch {
			case string(b) == "null":
				return nil
			case json.Unmarshal(envelope["schema"], &schema) == nil && schema.Type == "bytes" && json.Unmarshal(b, &raw) == nil:
				return raw
			}
		}
	}
	var s string
	if len(b) > 0 && b[0] == '"' && json.Unmarshal(b, &s) == nil {
		return append([]byte{}, s...)
	}
	return b
}

// CloudEvents is inbox.ExtractCloudEvents.
func CloudEvents(m *event.Message) error {
	media := strings.ToLower(m.Header(wire.ContentType))
	if strings.HasPrefix(media, "application/cloudevents") {
		return structured(m, media)
	}
	id := m.Header(wire.ID)
	if id == m.Header(wire.MessageID) {
		return Postroom(m)
	}
	m.ID = foldSource(m.Header(wire.Source), id)
	return attributes(m, func(name string) string { return m.Header(name) })
}

// A source is a URI reference, which has no space; escaping one all the same keeps two pairs from giving one id.
func foldSource(source, id string) string {
	if id == "" || id == NilUUID {
		return ""
	}
	return strings.ReplaceAll(source, " ", "%20") + " " + id
}

func structured(m *event.Message, media string) error {
	if mediaType(media) != "application/cloudevents+json" {
		return errors.New("of structured CloudEvents, only application/cloudevents+json can be read")
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(m.Payload, &fields) != nil {
		return errors.New("the structured CloudEvent is not a JSON object")
	}
	attribute := func(header string) string {
		name := strings.TrimPrefix(header, "ce_")
		if header == wire.ContentType {
			name = "datacontenttype"
		}
		var s string
		if json.Unmarshal(fields[name], &s) != nil {
			return string(fields[name]) // a number, or nothing
		}
		return s
	}
	m.ID = foldSource(attribute(wire.Source), attribute(wire.ID))
	if err := attributes(m, attribute); err != nil {
		return err
	}
	var text string
	media = mediaType(strings.ToLower(m.ContentType))
	switch data, encoded := fields["data"], fields["data_base64"]; {
	case encoded != nil && string(encoded) != "null":
		var decoded []byte
		if json.Unmarshal(encoded, &decoded) != nil {
			return errors.New("the CloudEvent's data_base64 is not base64")
		}
		m.Payload = decoded
	case media != "" && !strings.HasSuffix(media, "/json") && !strings.HasSuffix(media, "+json") && json.Unmarshal(data, &text) == nil:
		m.Payload = append([]byte{}, text...)
	default:
		Unwrap(m, data)
	}
	return nil
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.TrimSpace(media)
}

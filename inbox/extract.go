package inbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/notes"
)

// An Extractor fills in a message from its Record: ID, and what it can of Type, Version, ContentType,
// Time and Deadline. To unwrap an envelope it may replace Key and Payload, but not write into them.
// It must give the same answer each time.
//
// An error makes an undecodable dead letter, unless it wraps [ErrUnavailable]. An ID that is empty,
// or the nil UUID, makes one for having no id.
type Extractor func(m *Message) error

// A ContextExtractor is an [Extractor] that asks something outside, such as a schema registry. Its context ends
// at a stop, at a rebalance and after Config.Timeout. If it times out or returns [ErrUnavailable], the record and
// the rest of its partition wait, and it is called again.
type ContextExtractor func(ctx context.Context, m *Message) error

// ExtractPostroom reads the headers that Postroom's relay writes. Of repeated headers, the last counts.
func ExtractPostroom(m *Message) error {
	m.ID = m.Header(wire.MessageID)
	return extractAttributes(m, func(name string) string { return m.Header(name) })
}

// extractAttributes reads all but the id. attribute takes the name of a header in binary mode.
func extractAttributes(m *Message, attribute func(string) string) error {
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

// ExtractWatermill reads what Watermill's default Kafka marshaler writes. The type is the metadata
// "name", which its CQRS component sets. Other records go to [ExtractPostroom].
func ExtractWatermill(m *Message) error {
	if m.ID = m.Header("_watermill_message_uuid"); m.ID == "" {
		return ExtractPostroom(m)
	}
	m.Type, m.ContentType = m.Header("name"), m.Header(wire.ContentType)
	return nil
}

// ExtractDebezium reads what Debezium's outbox router writes. The router sends a type only if told to:
// set table.fields.additional.placement to type:header:type (or type:header:eventType).
//
// It undoes Kafka Connect's JsonConverter on key and payload: a {"schema", "payload"} envelope,
// and the quotes around a JSON string. Other records go to [ExtractPostroom].
func ExtractDebezium(m *Message) error {
	if m.ID = string(unwrapConnect(headerOf(&m.Record, "id"))); m.ID == "" {
		return ExtractPostroom(m)
	}
	if m.Type = string(unwrapConnect(headerOf(&m.Record, "type"))); m.Type == "" {
		m.Type = string(unwrapConnect(headerOf(&m.Record, "eventType")))
	}
	m.Key = unwrapConnect(m.Key)
	unwrap(m, unwrapConnect(m.Payload))
	return nil
}

// unwrap replaces an envelope by its data. Only a record without a value is a tombstone, so no data is an empty payload.
func unwrap(m *Message, data []byte) {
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

// ExtractCloudEvents reads CloudEvents in binary mode and in structured JSON, whose data becomes the
// payload. As an event's id is unique only within its source, the message id is the source, a space
// and the id. Records of Postroom's relay keep their own ids.
func ExtractCloudEvents(m *Message) error {
	media := strings.ToLower(m.Header(wire.ContentType))
	if strings.HasPrefix(media, "application/cloudevents") {
		return extractStructured(m, media)
	}
	id := m.Header(wire.ID)
	if id == m.Header(wire.MessageID) {
		return ExtractPostroom(m)
	}
	m.ID = foldSource(m.Header(wire.Source), id)
	return extractAttributes(m, func(name string) string { return m.Header(name) })
}

// A source is a URI reference, which has no space; escaping one all the same keeps two pairs from giving one id.
func foldSource(source, id string) string {
	if id == "" || id == nilUUID {
		return ""
	}
	return strings.ReplaceAll(source, " ", "%20") + " " + id
}

func extractStructured(m *Message, media string) error {
	if mediaType(media) != "application/cloudevents+json" {
		return errors.New("of structured CloudEvents, only application/cloudevents+json can be read")
	}
	var event map[string]json.RawMessage
	if json.Unmarshal(m.Payload, &event) != nil {
		return errors.New("the structured CloudEvent is not a JSON object")
	}
	attribute := func(header string) string {
		name := strings.TrimPrefix(header, "ce_")
		if header == wire.ContentType {
			name = "datacontenttype"
		}
		var s string
		if json.Unmarshal(event[name], &s) != nil {
			return string(event[name]) // a number, or nothing
		}
		return s
	}
	m.ID = foldSource(attribute(wire.Source), attribute(wire.ID))
	if err := extractAttributes(m, attribute); err != nil {
		return err
	}
	var text string
	media = mediaType(strings.ToLower(m.ContentType))
	switch data, encoded := event["data"], event["data_base64"]; {
	case encoded != nil && string(encoded) != "null":
		var decoded []byte
		if json.Unmarshal(encoded, &decoded) != nil {
			return errors.New("the CloudEvent's data_base64 is not base64")
		}
		m.Payload = decoded
	case media != "" && !strings.HasSuffix(media, "/json") && !strings.HasSuffix(media, "+json") && json.Unmarshal(data, &text) == nil:
		m.Payload = append([]byte{}, text...)
	default:
		unwrap(m, data)
	}
	return nil
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.TrimSpace(media)
}

package inbox

import (
	"context"

	"github.com/postroom/postroom/internal/extract"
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
func ExtractPostroom(m *Message) error { return extract.Postroom(m) }

// ExtractWatermill reads what Watermill's default Kafka marshaler writes. The type is the metadata
// "name", which its CQRS component sets. Other records go to [ExtractPostroom].
func ExtractWatermill(m *Message) error { return extract.Watermill(m) }

// ExtractDebezium reads what Debezium's outbox router writes. The router sends a type only if told to:
// set table.fields.additional.placement to type:header:type (or type:header:eventType).
//
// It undoes Kafka Connect's JsonConverter on key and payload: a {"schema", "payload"} envelope,
// and the quotes around a JSON string. Other records go to [ExtractPostroom].
func ExtractDebezium(m *Message) error { return extract.Debezium(m) }

// ExtractCloudEvents reads CloudEvents in binary mode and in structured JSON, whose data becomes the
// payload. As an event's id is unique only within its source, the message id is the source, a space
// and the id. Records of Postroom's relay keep their own ids.
func ExtractCloudEvents(m *Message) error { return extract.CloudEvents(m) }

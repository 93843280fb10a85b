package event

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/wire/notes"
)

// A Record is a message as the broker delivered it.
type Record struct {
	Topic     string
	Partition int
	Offset    int64
	// Key is nil for a record that has none.
	Key []byte
	// Payload is nil for a tombstone.
	Payload []byte
	Headers []Header
	// Timestamp is the broker's time for the record, or zero.
	Timestamp time.Time
}

// A Header is a record header. Names may repeat, and neither part need be text.
type Header = struct {
	Name  string
	Value []byte
}

// Header returns the value of the last header of that name, or "".
func (r Record) Header(name string) string {
	for _, h := range slices.Backward(r.Headers) {
		if h.Name == name {
			return string(h.Value)
		}
	}
	return ""
}

// A Message is a record, with what the inbox's extractor found in it.
type Message struct {
	Record
	// ID is what the consumer deduplicates by. One that is not up to 255 bytes of plain text
	// is replaced by its start and a hash of the whole. So is such a Type.
	ID string
	// Type is empty for a message that has none.
	Type string
	// Version is that of Type's payload, from 1.
	Version     int
	ContentType string
	// Time is when the event was enqueued, or else the record's timestamp. It may be zero.
	Time time.Time
	// Deadline, unless zero, is when the message stops making sense.
	Deadline time.Time

	// Attempt counts from 1. Runs that were cut short by an outage, a stop or a neighbour's failure are not counted.
	Attempt int
	// Replay is whether an operator asked for the message to be read again. It may have been applied before.
	Replay bool

	slot //nolint:unused // the inbox reaches it through package notes
}

type slot = notes.Slot //nolint:unused // likewise

// An Event is a message with its payload decoded, validated and upgraded to T.
// The Message is as it was sent, so its Version may be an older one.
type Event[T any] struct {
	Message
	// Data is nil for a tombstone, and never otherwise.
	Data *T
	// Tombstone is whether the message has no payload, which says that its key was deleted.
	Tombstone bool
}

package inbox

import (
	"strings"
	"time"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// ErrUndecodable, anywhere in the chain of a handler's error, makes the message a dead letter
// with the reason "undecodable". It can be redriven once a handler understands it.
var ErrUndecodable = outbox.ErrUndecodable

// A Message is a record, with what its [Extractor] found in it.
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

	// noData is set by an extractor that found an envelope with nothing in it.
	noData bool
	// decoding is nil unless the route has a decoder.
	decoding *decoding
}

// Header returns the value of the last header of that name, or "".
func (r Record) Header(name string) string { return string(r.header(name)) }

func (r *Record) header(name string) []byte {
	for i := len(r.Headers) - 1; i >= 0; i-- {
		if r.Headers[i].Name == name {
			return r.Headers[i].Value
		}
	}
	return nil
}

// size is about what the record takes in memory while it waits.
func (r *Record) size() int {
	n := 600 + len(r.Key) + len(r.Payload)
	for _, h := range r.Headers {
		n += 40 + len(h.Name) + len(h.Value)
	}
	return n
}

// traceID returns the trace id in a W3C traceparent header, or "".
func (r *Record) traceID() string {
	h := r.header(wire.TraceParent)
	if len(h) < 55 || h[2] != '-' || h[35] != '-' {
		return ""
	}
	id := string(h[3:35])
	if strings.Trim(id, "0123456789abcdef") != "" || strings.Trim(id, "0") == "" {
		return ""
	}
	return id
}

package inbox

import (
	"slices"
	"strings"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// ErrUndecodable, anywhere in the chain of a handler's error, makes the message a dead letter
// with the reason "undecodable". It can be redriven once a handler understands it.
var ErrUndecodable = outbox.ErrUndecodable

// ErrUnavailable, anywhere in the chain of an extractor's, a codec's or a handler's error, reports an outage.
// The message waits at no cost in attempts, and so do the later ones of its key.
var ErrUnavailable = outbox.ErrUnavailable

// A Record is a message as the broker delivered it.
type Record = event.Record

// A Header is a record header. Names may repeat, and neither part need be text.
type Header = event.Header

// A Message is a record, with what its [Extractor] found in it.
type Message = event.Message

// headerOf returns the value of the last header of that name, or nil.
func headerOf(r *Record, name string) []byte {
	for i := len(r.Headers) - 1; i >= 0; i-- {
		if r.Headers[i].Name == name {
			return r.Headers[i].Value
		}
	}
	return nil
}

// sizeOf is about what the record takes in memory while it waits.
func sizeOf(r *Record) int {
	n := 600 + len(r.Key) + len(r.Payload)
	for _, h := range r.Headers {
		n += 40 + len(h.Name) + len(h.Value)
	}
	return n
}

// detach gives a record memory of its own, and returns its size. Otherwise one that waits would keep its whole fetch alive.
func detach(r *Record) int {
	n := len(r.Key) + len(r.Payload)
	for _, h := range r.Headers {
		n += len(h.Value)
	}
	own := make([]byte, 0, n)
	move := func(b *[]byte) {
		if from := len(own); *b != nil {
			own = append(own, *b...)
			*b = own[from:len(own):len(own)]
		}
	}
	move(&r.Key)
	move(&r.Payload)
	r.Headers = slices.Clone(r.Headers)
	for i := range r.Headers {
		move(&r.Headers[i].Value)
	}
	return sizeOf(r)
}

// traceIDOf returns the trace id in a W3C traceparent header, or "".
func traceIDOf(r *Record) string {
	h := headerOf(r, wire.TraceParent)
	if len(h) < 55 || h[2] != '-' || h[35] != '-' {
		return ""
	}
	id := string(h[3:35])
	if strings.Trim(id, "0123456789abcdef") != "" || strings.Trim(id, "0") == "" {
		return ""
	}
	return id
}

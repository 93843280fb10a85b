package outbox

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/postroom/postroom/internal/wire"
)

// A Message becomes one Kafka record. Only Topic is required.
type Message struct {
	Topic string
	// Key picks the partition and scopes KeyOrder. Nil means no key; an empty key is a key.
	Key []byte
	// Payload is the record's value, byte for byte. Nil is a tombstone; an empty payload is not.
	Payload []byte
	// ID is what consumers deduplicate by: text of at most 255 bytes. Empty means a new UUIDv7, which
	// in a handler, a hook or a local operation is derived from the cause, and so is the same after a restore.
	// Give a business key, such as "order.placed:ORD-1042", if any other transaction may be run again.
	ID string
	// Type picks the consumer's handler.
	Type string
	// Version is the version of Type's payload. Zero sends none, which consumers read as 1.
	Version int
	// ContentType is the payload's media type, if it is to be sent.
	ContentType string
	// Headers are sent as they are. Names are UTF-8, and values may hold any bytes.
	Headers map[string]string
	// DeliverAt keeps the message back until then. KeyOrder covers it only once it is due.
	DeliverAt time.Time
	// Deadline is when handling the message stops making sense. After it, the inbox
	// makes the message a dead letter instead of running its handler.
	Deadline time.Time
}

// An InvalidError is a message that was refused before any SQL ran, so the transaction is still usable.
type InvalidError struct {
	// Index is the message's place among those given.
	Index int
	// Field names the field of [Message] at fault.
	Field  string
	Reason string
}

func (e *InvalidError) Error() string {
	return fmt.Sprintf("outbox: message %d: %s %s", e.Index, e.Field, e.Reason)
}

// allHeaders adds the headers that stand for fields of m, and the defaults that m does not override.
func (m *Message) allHeaders(defaults map[string]string) map[string]string {
	if len(defaults) == 0 && m.Version == 0 && m.ContentType == "" && m.Deadline.IsZero() {
		return m.Headers
	}
	all := make(map[string]string, len(m.Headers)+len(defaults)+3)
	maps.Copy(all, defaults)
	if _, own := m.Headers[wire.TraceParent]; own {
		delete(all, wire.TraceState) // it belongs to the trace that is being overridden
	}
	maps.Copy(all, m.Headers)
	if m.Version != 0 {
		all[wire.Version] = strconv.Itoa(m.Version)
	}
	if m.ContentType != "" {
		all[wire.ContentType] = m.ContentType
	}
	if !m.Deadline.IsZero() {
		all[wire.Deadline] = m.Deadline.UTC().Format(time.RFC3339Nano)
	}
	return all
}

// checkFields returns the first faulty field and why. postroom.enqueue applies the same rules.
func (m *Message) checkFields() (field, reason string) {
	if err := wire.CheckTopic(m.Topic); err != nil {
		return "Topic", err.Error()
	}
	for _, f := range [...]struct{ name, value string }{{"ID", m.ID}, {"Type", m.Type}, {"ContentType", m.ContentType}} {
		if reason := checkName(f.value); reason != "" {
			return f.name, reason
		}
	}
	switch {
	case m.Version < 0 || m.Version > maxVersion:
		return "Version", fmt.Sprintf("is %d; use 0 to %d", m.Version, maxVersion)
	case !writable(m.DeliverAt):
		return "DeliverAt", "is outside the years 1 to 9999"
	case !writable(m.Deadline):
		return "Deadline", "is outside the years 1 to 9999"
	}
	return "", ""
}

const maxVersion = 999_999_999

func writable(t time.Time) bool {
	year := t.UTC().Year()
	return year >= 1 && year <= 9999
}

func checkName(s string) string {
	switch {
	case len(s) > wire.MaxName:
		return fmt.Sprintf("has %d bytes; the limit is %d", len(s), wire.MaxName)
	case !utf8.ValidString(s):
		return "is not valid UTF-8"
	case strings.ContainsFunc(s, unicode.IsControl):
		return "contains a control character"
	}
	return ""
}

// checkHeaders never quotes a value, which may be a secret.
func checkHeaders(headers map[string]string) string {
	if len(headers) > wire.MaxHeaders {
		return fmt.Sprintf("has %d entries; the limit is %d", len(headers), wire.MaxHeaders)
	}
	for name, value := range headers {
		if reason := checkName(name); reason != "" {
			return "has a name that " + reason
		}
		switch name {
		case "":
			return "has an empty name"
		case wire.MessageID, wire.ID, wire.Type, wire.Time, wire.SpecVersion:
			return fmt.Sprintf("has %q, which the relay writes; set ID or Type instead", name)
		case wire.Version:
			if n, err := strconv.Atoi(value); err != nil || n < 1 || n > maxVersion || value != strconv.Itoa(n) {
				return fmt.Sprintf("has a %q that is not a number from 1 to %d", name, maxVersion)
			}
		case wire.Deadline:
			if _, err := time.Parse(time.RFC3339Nano, value); err != nil {
				return fmt.Sprintf("has a %q that is not an RFC 3339 time", name)
			}
		}
	}
	return ""
}

// size counts the id twice, as the record carries it twice.
func (m *Message) size(headers map[string]string) (total, inHeaders int) {
	for name, value := range headers {
		inHeaders += len(name) + len(value) + wire.HeaderOverhead
	}
	const uuidLength = 36
	return len(m.Key) + len(m.Payload) + 2*cmp.Or(len(m.ID), uuidLength) + len(m.Type) + inHeaders, inHeaders
}

package batch

import (
	"bytes"
	"encoding/binary"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
)

// A headerEncoder writes the relay's headers of a message, followed by the message's own.
type headerEncoder struct {
	source string
	own    ownHeaders

	// encoded holds count headers. The count is 0 if they cannot be used again.
	encoded []byte
	count   int
	// ids and fraction are places in encoded.
	ids      [2]int
	fraction int

	// These describe the message that encoded was built for. clock is the text of second, up to the fraction.
	idSize    int
	eventType []byte
	second    int64
	clock     []byte
}

// encode sets e.encoded to a message's headers, and returns their number.
func (e *headerEncoder) encode(m *transport.Message) (int, error) {
	// Consecutive messages mostly differ only in their ids and fractions of a second, which are written over the last.
	if !e.fits(m) || !e.own.same(m.Headers) {
		e.count = 0
		if err := e.own.parse(m.Headers); err != nil {
			return 0, err
		}
		e.rebuild(m)
	}
	copy(e.encoded[e.ids[0]:], m.ID)
	copy(e.encoded[e.ids[1]:], m.ID)
	fraction := e.encoded[e.fraction:][:6]
	for i, micros := 5, uint32(m.Time.Nanosecond())/1000; i >= 0; i, micros = i-1, micros/10 {
		fraction[i] = '0' + byte(micros%10)
	}
	return e.count, nil
}

func (e *headerEncoder) fits(m *transport.Message) bool {
	return e.count > 0 && len(m.ID) == e.idSize && m.Time.Unix() == e.second && bytes.Equal(m.Type, e.eventType)
}

func (e *headerEncoder) rebuild(m *transport.Message) {
	if len(e.clock) == 0 || m.Time.Unix() != e.second {
		e.clock, e.second = m.Time.UTC().AppendFormat(e.clock[:0], "2006-01-02T15:04:05."), m.Time.Unix()
	}
	e.count, e.idSize, e.eventType = 5+e.own.count, len(m.ID), append(e.eventType[:0], m.Type...)
	h := appendHeader(e.encoded[:0], wire.MessageID, m.ID)
	e.ids[0] = len(h) - len(m.ID)
	h = appendHeader(h, wire.SpecVersion, wire.SpecVersionValue)
	h = appendHeader(h, wire.ID, m.ID)
	e.ids[1] = len(h) - len(m.ID)
	if !e.own.hasSource { // its place marks it as the relay's: see wire.RelayHeaders
		h = appendHeader(h, wire.Source, e.source)
		e.count++
	}
	if len(m.Type) > 0 {
		h = appendHeader(h, wire.Type, m.Type)
	} else {
		h = appendHeader(h, wire.Type, wire.Untyped)
	}
	const rest = "000000Z"
	h = append(binary.AppendVarint(appendSized(h, wire.Time), int64(len(e.clock)+len(rest))), e.clock...)
	e.fraction = len(h)
	e.encoded = append(append(h, rest...), e.own.encoded...)
}

func appendHeader[V string | []byte](b []byte, name string, value V) []byte {
	return appendSized(appendSized(b, name), value)
}

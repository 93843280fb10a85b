package batch

import (
	"encoding/binary"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
)

// A headerEncoder writes the relay's headers of a message, followed by the message's own.
type headerEncoder struct {
	source string
	own    ownHeaders

	encoded []byte
	// clock is the text of second, up to the fraction.
	second int64
	clock  []byte
}

// encode sets e.encoded to a message's headers, and returns their number.
func (e *headerEncoder) encode(m *transport.Message) (int, error) {
	if err := e.own.parse(m.Headers); err != nil {
		return 0, err
	}
	if len(e.clock) == 0 || m.Time.Unix() != e.second {
		e.clock, e.second = m.Time.UTC().AppendFormat(e.clock[:0], "2006-01-02T15:04:05."), m.Time.Unix()
	}
	count := 5 + e.own.count
	h := appendHeader(e.encoded[:0], wire.MessageID, m.ID)
	h = appendHeader(h, wire.SpecVersion, wire.SpecVersionValue)
	h = appendHeader(h, wire.ID, m.ID)
	if !e.own.hasSource { // its place marks it as the relay's: see wire.RelayHeaders
		h = appendHeader(h, wire.Source, e.source)
		count++
	}
	if len(m.Type) > 0 {
		h = appendHeader(h, wire.Type, m.Type)
	} else {
		h = appendHeader(h, wire.Type, wire.Untyped)
	}
	const rest = "000000Z"
	h = append(binary.AppendVarint(appendSized(h, wire.Time), int64(len(e.clock)+len(rest))), e.clock...)
	e.encoded = append(append(h, rest...), e.own.encoded...)
	fraction := e.encoded[len(h):][:6]
	for i, micros := 5, uint32(m.Time.Nanosecond())/1000; i >= 0; i, micros = i-1, micros/10 {
		fraction[i] = '0' + byte(micros%10)
	}
	if m.After != "" { // last, so that it replaces one that the message copied from another
		e.encoded, count = appendHeader(e.encoded, wire.AfterHeader, m.After), count+1
	}
	return count, nil
}

func appendHeader[V string | []byte](b []byte, name string, value V) []byte {
	return appendSized(appendSized(b, name), value)
}

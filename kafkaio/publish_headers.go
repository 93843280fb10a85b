package kafkaio

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/postroom/postroom/internal/wire"
)

// ownHeaders turns a message's JSON object of headers into Kafka's encoding. Neighbours often have
// the same headers, so it keeps its last result.
type ownHeaders struct {
	encoded   []byte
	count     int
	hasSource bool

	last []byte
}

var errHeaders = errors.New("the message's headers are not a JSON object of strings; discard it and enqueue it again")

func (o *ownHeaders) same(object []byte) bool { return bytes.Equal(object, o.last) }

func (o *ownHeaders) parse(object []byte) error {
	if o.same(object) {
		return nil
	}
	*o = ownHeaders{encoded: o.encoded[:0], last: o.last[:0]}
	if len(object) == 0 {
		return nil
	}
	if err := o.parseObject(object); err != nil {
		*o = ownHeaders{}
		return err
	}
	o.last = append(o.last, object...)
	return nil
}

func (o *ownHeaders) parseObject(rest []byte) error {
	rest, ok := cutMark(rest, '{')
	if !ok {
		return errHeaders
	}
	for {
		if after, closed := cutMark(rest, '}'); closed && len(skipBlank(after)) == 0 {
			return nil
		}
		var name, value []byte
		if o.count > 0 {
			rest, ok = cutMark(rest, ',')
		}
		if ok {
			name, rest, ok = cutString(rest)
		}
		if ok {
			rest, ok = cutMark(rest, ':')
		}
		if ok {
			value, rest, ok = cutString(rest)
		}
		if !ok {
			return errHeaders
		}
		switch string(name) {
		case wire.MessageID, wire.ID, wire.Type, wire.Time, wire.SpecVersion:
			return fmt.Errorf("the message has a header %s, which only the relay writes; discard it and enqueue it again", name)
		case wire.Source:
			o.hasSource = true
		}
		o.encoded = appendSized(appendSized(o.encoded, name), value)
		o.count++
	}
}

func skipBlank(s []byte) []byte {
	for len(s) > 0 && (s[0] == ' ' || s[0] == '\n' || s[0] == '\t' || s[0] == '\r') {
		s = s[1:]
	}
	return s
}

func cutMark(s []byte, mark byte) (rest []byte, ok bool) {
	if s = skipBlank(s); len(s) > 0 && s[0] == mark {
		return s[1:], true
	}
	return nil, false
}

// cutString reads a JSON string. Only one with an escape costs an allocation.
func cutString(s []byte) (value, rest []byte, ok bool) {
	s = skipBlank(s)
	if len(s) == 0 || s[0] != '"' {
		return nil, nil, false
	}
	escaped := false
	for i := 1; i < len(s); i++ {
		switch {
		case s[i] == '\\':
			escaped = true
			i++
		case s[i] == '"' && !escaped:
			return s[1:i], s[i+1:], true
		case s[i] == '"':
			var text string
			err := json.Unmarshal(s[:i+1], &text)
			return []byte(text), s[i+1:], err == nil
		}
	}
	return nil, nil, false
}

package batch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/postroom/postroom/internal/wire"
)

// ownHeaders turns a message's JSON object of headers into Kafka's encoding. Consecutive messages often
// have the same headers, so it keeps its last result.
type ownHeaders struct {
	encoded   []byte
	count     int
	hasSource bool

	last []byte
}

var errHeaders = errors.New(`the message's headers are not a JSON object of strings and {"base64": "..."}; discard it and enqueue it again`)

func (o *ownHeaders) same(object []byte) bool { return bytes.Equal(object, o.last) }

func (o *ownHeaders) parse(object []byte) error {
	if o.same(object) {
		return nil
	}
	o.reset()
	if len(object) == 0 || scanPlainObject(object, o.add) {
		o.last = append(o.last, object...)
		return nil
	}
	o.reset()
	if err := decodeObject(object, o.add); err != nil {
		o.reset()
		return err
	}
	o.last = append(o.last, object...)
	return nil
}

func (o *ownHeaders) reset() { *o = ownHeaders{encoded: o.encoded[:0], last: o.last[:0]} }

func (o *ownHeaders) add(name, value []byte) error {
	switch string(name) {
	case wire.MessageID, wire.ID, wire.Type, wire.Time, wire.SpecVersion:
		return fmt.Errorf("the message has a header %s, which only the relay writes; discard it and enqueue it again", name)
	case wire.Source:
		o.hasSource = true
	}
	o.encoded = appendSized(appendSized(o.encoded, name), value)
	o.count++
	return nil
}

// decodeObject calls add for each member of a JSON object of [wire.Headers], in order.
func decodeObject(object []byte, add func(name, value []byte) error) error {
	d := json.NewDecoder(bytes.NewReader(object))
	if open, _ := d.Token(); open != json.Delim('{') || !json.Valid(object) {
		return errHeaders
	}
	for d.More() {
		name, _ := d.Token() // valid JSON gives no error, and only strings as names
		var value wire.HeaderValue
		if d.Decode(&value) != nil {
			return errHeaders
		}
		if err := add([]byte(name.(string)), []byte(value)); err != nil {
			return err
		}
	}
	return nil
}

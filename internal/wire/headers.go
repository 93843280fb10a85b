package wire

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"
)

// Headers are a message's own, whose values are any bytes. They are stored as a JSON object in which a value is a
// string if PostgreSQL takes it as text, and otherwise {"base64": "..."}. The first release's relay reads only
// strings, so it holds such a message and cannot publish it wrong.
type Headers map[string]string

// IsText reports whether s is UTF-8 without NUL.
func IsText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

type binaryValue struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (h Headers) MarshalJSON() ([]byte, error) {
	for _, value := range h {
		if !IsText(value) {
			return json.Marshal(h.tagged())
		}
	}
	return json.Marshal(map[string]string(h))
}

func (h Headers) tagged() map[string]any {
	object := make(map[string]any, len(h))
	for name, value := range h {
		if object[name] = value; !IsText(value) {
			object[name] = binaryValue{[]byte(value)}
		}
	}
	return object
}

// UnmarshalJSON implements json.Unmarshaler.
func (h *Headers) UnmarshalJSON(data []byte) error {
	var object map[string]HeaderValue
	if err := json.Unmarshal(data, &object); err != nil {
		return err
	}
	*h = make(Headers, len(object))
	for name, value := range object {
		(*h)[name] = string(value)
	}
	return nil
}

// A HeaderValue reads one value of [Headers] from JSON.
type HeaderValue string

// UnmarshalJSON implements json.Unmarshaler.
func (v *HeaderValue) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(v))
	}
	var object map[string]*string
	if json.Unmarshal(data, &object) == nil && len(object) == 1 && object["base64"] != nil {
		if value, err := base64.StdEncoding.DecodeString(*object["base64"]); err == nil {
			*v = HeaderValue(value)
			return nil
		}
	}
	return errors.New(`a header's value is neither a string nor {"base64": "..."}`)
}

package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// Bytes are a key, a payload or a header's value. In JSON they are {"text": "..."} if they are UTF-8,
// {"base64": "..."} if not, and null if nil, as for a tombstone.
type Bytes []byte

type bytesJSON struct {
	Text   *string `json:"text,omitempty"`
	Base64 *[]byte `json:"base64,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (b Bytes) MarshalJSON() ([]byte, error) {
	switch {
	case b == nil:
		return []byte("null"), nil
	case utf8.Valid(b):
		return json.Marshal(bytesJSON{Text: new(string(b))})
	}
	return json.Marshal(bytesJSON{Base64: (*[]byte)(&b)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (b *Bytes) UnmarshalJSON(data []byte) error {
	var v *bytesJSON
	switch err := json.Unmarshal(data, &v); {
	case err != nil:
		return err
	case v == nil:
		*b = nil
	case (v.Text == nil) == (v.Base64 == nil):
		return errors.New(`bytes need either "text" or "base64"`)
	case v.Text != nil:
		*b = append(Bytes{}, *v.Text...)
	default:
		*b = append(Bytes{}, *v.Base64...)
	}
	return nil
}

// Scan implements sql.Scanner.
func (b *Bytes) Scan(src any) error {
	switch v := src.(type) {
	case nil:
		*b = nil
	case []byte:
		*b = append(Bytes{}, v...)
	default:
		return fmt.Errorf("cannot read %T as bytes", src)
	}
	return nil
}

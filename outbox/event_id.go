package outbox

import (
	"crypto/sha256"
	"encoding"
	"fmt"
	"reflect"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/wire"
)

// A Field is one part of a key or a message id. It is for the code that outboxgen writes.
type Field struct {
	// Name is the Go field's, for errors.
	Name string
	// Value is of a string or integer kind, or has MarshalText, or is 16 bytes, or points to one of those.
	Value any
}

func (f Field) value() reflect.Value {
	v := reflect.ValueOf(f.Value)
	for v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	return v
}

// text ignores the methods of strings and integers, so that adding one never moves a key or changes an id.
func (f Field) text() (text string, err error) {
	switch v := f.value(); {
	case v.CanInt():
		text = strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		text = strconv.FormatUint(v.Uint(), 10)
	case !v.IsValid() || v.IsZero():
	case v.Kind() == reflect.String:
		text = v.String()
	default:
		if text, err = marshalText(v); err != nil {
			return "", fmt.Errorf("field %s: %w", f.Name, err)
		}
	}
	if text == "" {
		return "", fmt.Errorf("field %s is empty", f.Name)
	}
	return text, nil
}

func marshalText(v reflect.Value) (string, error) {
	p := reflect.New(v.Type()) // the method may want a pointer
	p.Elem().Set(v)
	if m, ok := reflect.TypeAssert[encoding.TextMarshaler](p); ok {
		text, err := m.MarshalText()
		return string(text), err
	}
	if t := reflect.TypeFor[uuid.UUID](); v.Kind() == reflect.Array && v.CanConvert(t) {
		id, _ := reflect.TypeAssert[uuid.UUID](v.Convert(t))
		return id.String(), nil
	}
	return "", fmt.Errorf("a %s cannot be part of a key or id", v.Type())
}

// makeKey leaves a single field as it is, so that producers in other languages pick the same partition.
func makeKey(fields []Field) ([]byte, error) {
	if len(fields) == 1 {
		text, err := fields[0].text()
		return []byte(text), err
	}
	return appendFields(nil, fields)
}

func keyParts(fields []Field) ([]KeyPart, error) {
	parts := make([]KeyPart, len(fields))
	for i, f := range fields {
		text, err := f.text()
		if err != nil {
			return nil, err
		}
		parts[i] = KeyPart{text, f.value().CanInt() || f.value().CanUint()}
	}
	return parts, nil
}

// Escaping follows every '%' with two hexadecimal digits, so no field's value can spell these.
const (
	tombstoneMark = ":%tombstone"
	digestMark    = ":%sha256-"
)

// makeID gives different fields different ids. An id that would be too long becomes a digest of itself.
func makeID(name string, fields []Field, tombstone bool) (string, error) {
	id, err := appendFields([]byte(name+":"), fields)
	if err != nil {
		return "", err
	}
	if tombstone {
		id = append(id, tombstoneMark...)
	}
	if len(id) > wire.MaxName {
		return fmt.Sprintf("%s%s%x", name, digestMark, sha256.Sum256(id)), nil
	}
	return string(id), nil
}

func appendFields(b []byte, fields []Field) ([]byte, error) {
	for i, f := range fields {
		text, err := f.text()
		if err != nil {
			return nil, err
		}
		if i > 0 {
			b = append(b, ':')
		}
		b = appendEscaped(b, text)
	}
	return b, nil
}

// appendEscaped percent-encodes the separator, the escape itself and what a message id cannot hold.
// The set must never change, and so does not depend on the version of Unicode.
func appendEscaped(b []byte, s string) []byte {
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if r == ':' || r == '%' || unicode.IsControl(r) || r == utf8.RuneError && size == 1 {
			for i := range size {
				b = fmt.Appendf(b, "%%%02X", s[i])
			}
		} else {
			b = append(b, s[:size]...)
		}
		s = s[size:]
	}
	return b
}

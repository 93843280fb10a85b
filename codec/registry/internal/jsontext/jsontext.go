// Package jsontext reads JSON within bounds, and writes it as Confluent's serializers do.
package jsontext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/postroom/postroom/outbox"
)

const (
	// MaxDepth bounds the nesting of a payload, in every format, and of a schema that is JSON.
	MaxDepth = 100
	// MaxDigits bounds a number's length and its exponent, since exact arithmetic writes every digit out.
	MaxDigits = 1000
)

// ErrTooDeep is the error for nesting beyond [MaxDepth].
var ErrTooDeep = fmt.Errorf("it is nested more than %d deep", MaxDepth)

// Parse returns the one value in data, with numbers as [json.Number]. Its errors do not quote data.
func Parse(data []byte) (v any, err error) {
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8")
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	if err := d.Decode(&v); err != nil {
		if e, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("it is not JSON at byte %d", e.Offset)
		}
		return nil, errors.New("its JSON is cut short")
	}
	if len(bytes.Trim(data[d.InputOffset():], " \t\r\n")) > 0 {
		return nil, fmt.Errorf("it goes on after its JSON ends at byte %d", d.InputOffset())
	}
	return v, checkBounds(v, 0)
}

func checkBounds(v any, depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	switch v := v.(type) {
	case json.Number:
		return CheckNumber(string(v))
	case []any:
		for _, item := range v {
			if err := checkBounds(item, depth+1); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, member := range v {
			if err := checkBounds(member, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// CheckNumber refuses a number in JSON's notation that is beyond [MaxDigits].
func CheckNumber(number string) (err error) {
	exponent := 0
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		exponent, err = strconv.Atoi(number[i+1:])
	}
	if err != nil || len(number) > MaxDigits || exponent > MaxDigits || exponent < -MaxDigits {
		return fmt.Errorf("it has a number of more than %d digits", MaxDigits)
	}
	return nil
}

// AppendString quotes s, which is UTF-8. It escapes only what JSON must, unlike encoding/json,
// so that a key has the bytes that other clients give it.
func AppendString[S string | []byte](b []byte, s S) []byte {
	b = append(b, '"')
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			b = append(b, c)
		} else if short := strings.IndexByte("\"\\\b\f\n\r\t", c); short >= 0 {
			b = append(b, '\\', `"\bfnrt`[short])
		} else {
			b = fmt.Appendf(b, `\u%04x`, c)
		}
	}
	return append(b, '"')
}

// Key returns a key's JSON form: an object whose members have these names, or without names its only part.
func Key(names []string, parts []outbox.KeyPart) ([]byte, error) {
	if want := max(len(names), 1); want != len(parts) {
		return nil, fmt.Errorf("the key has %d fields, and its schema has %d", len(parts), want)
	}
	var b []byte
	for i, part := range parts {
		if i > 0 {
			b = append(b, ',')
		}
		if len(names) > 0 {
			b = append(AppendString(b, names[i]), ':')
		}
		if part.Integer {
			b = append(b, part.Text...)
		} else {
			b = AppendString(b, part.Text)
		}
	}
	if len(names) > 0 {
		b = fmt.Appendf(nil, "{%s}", b)
	}
	return b, nil
}

package avroform

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/google/uuid"
	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
	"github.com/postroom/postroom/outbox"
)

// FromJSON encodes a value that is given in its JSON form.
func (s *Schema) FromJSON(text []byte) ([]byte, error) {
	doc, err := jsontext.Parse(text)
	if err != nil {
		return nil, err
	}
	v, err := native(doc, s.root)
	if err != nil {
		return nil, err
	}
	encoder, err := s.encoder()
	if err != nil {
		return nil, err
	}
	data, err := encoder.Encode(v)
	if e, ok := errors.AsType[*avro.SemanticError](err); ok && e.Field != "" { // native has checked all else
		return nil, fmt.Errorf("field %q: it is missing, and has no default", e.Field)
	} else if err != nil {
		return nil, errors.New("it does not fit the schema")
	}
	if s.root.kind == atype.Bytes {
		_, n := binary.Varint(data)
		data = data[n:]
	}
	return data, nil
}

// Key encodes a key, whose parts go to a record's fields in order.
func (s *Schema) Key(parts []outbox.KeyPart) ([]byte, error) {
	var names []string
	for _, f := range s.payload().fields {
		names = append(names, f.name)
	}
	text, err := jsontext.Key(names, parts)
	if err != nil {
		return nil, err
	}
	return s.FromJSON(text)
}

// native checks a JSON value against n, and returns it as the library takes it. The library's own errors would quote it.
func native(v any, n *node) (any, error) {
	switch {
	case isTimestamp(n):
		return parseTimestamp(v, n.logical)
	case n.logical == atype.Date:
		return parseDate(v)
	case n.logical == atype.Decimal:
		return parseDecimal(fmt.Sprint(v), n)
	case n.logical == atype.UUID:
		s, _ := v.(string)
		id, err := uuid.Parse(s)
		if err != nil || len(s) != len(id.String()) {
			return nil, errors.New("it must be a UUID")
		}
		return s, nil
	}
	switch n.kind {
	case atype.Null:
		return nil, expect(v == nil, "null")
	case atype.Boolean:
		_, ok := v.(bool)
		return v, expect(ok, "true or false")
	case atype.Int:
		i, err := strconv.ParseInt(number(v), 10, 32)
		return int32(i), expect(err == nil, "a whole number of at most 32 bits")
	case atype.Long:
		i, err := strconv.ParseInt(number(v), 10, 64)
		return i, expect(err == nil, "a whole number of at most 64 bits")
	case atype.Float, atype.Double:
		return nativeFloat(v, n)
	case atype.String:
		_, ok := v.(string)
		return v, expect(ok, "a string")
	case atype.Enum:
		s, _ := v.(string)
		return s, expect(n.hasSymbol[s], "a symbol of the enum "+n.name)
	case atype.Bytes, atype.Fixed:
		return nativeBytes(v, n)
	case atype.Array:
		return nativeArray(v, n)
	case atype.Map:
		return nativeMap(v, n)
	case atype.Record:
		return nativeRecord(v, n)
	default:
		return nativeUnion(v, n)
	}
}

func expect(ok bool, what string) error {
	if ok {
		return nil
	}
	return errors.New("it must be " + what)
}

func number(v any) string {
	n, _ := v.(json.Number)
	return string(n)
}

func nativeFloat(v any, n *node) (any, error) {
	text := number(v)
	if v == "NaN" || v == "+Inf" || v == "-Inf" {
		text = fmt.Sprint(v)
	}
	f, err := strconv.ParseFloat(text, floatBits(n))
	if n.kind == atype.Float {
		return float32(f), expect(err == nil, "a number in the range of a float")
	}
	return f, expect(err == nil, "a number in the range of a double")
}

func nativeBytes(v any, n *node) (any, error) {
	s, ok := v.(string)
	b, err := base64.StdEncoding.DecodeString(s)
	if n.kind == atype.Fixed && len(b) != n.size {
		return nil, fmt.Errorf("it must be %d bytes in base64", n.size)
	}
	return b, expect((ok || v == nil) && err == nil, "bytes in base64")
}

func nativeArray(v any, n *node) (_ any, err error) {
	items, ok := v.([]any)
	for i := range items {
		if items[i], err = native(items[i], n.element); err != nil {
			return nil, err
		}
	}
	if v == nil {
		return []any{}, nil
	}
	return items, expect(ok, "an array")
}

func nativeMap(v any, n *node) (_ any, err error) {
	entries, ok := v.(map[string]any)
	for key, entry := range entries {
		if entries[key], err = native(entry, n.element); err != nil {
			return nil, err
		}
	}
	if v == nil {
		return map[string]any{}, nil
	}
	return entries, expect(ok, "an object")
}

func nativeRecord(v any, n *node) (_ any, err error) {
	members, ok := v.(map[string]any)
	if !ok {
		return nil, expect(false, "an object")
	}
	known := 0
	for _, f := range n.fields {
		if member, ok := members[f.name]; ok {
			known++
			if members[f.name], err = native(member, f.node); err != nil {
				return nil, inField(f.name, err)
			}
		}
	}
	if known < len(members) {
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if _, ok := n.byName[name]; !ok {
				return nil, inField(name, fmt.Errorf("the record %s has no such field, so it would be lost", n.name))
			}
		}
	}
	return members, nil
}

func nativeUnion(v any, n *node) (any, error) {
	if v == nil {
		return nil, expect(slices.ContainsFunc(n.branches, func(b *node) bool { return b.kind == atype.Null }), "a value, not null")
	}
	branch := n.sole()
	if members, _ := v.(map[string]any); branch == nil && len(members) == 1 {
		for _, b := range n.branches {
			if member, ok := members[b.label()]; ok && b.kind != atype.Null {
				branch, v = b, member
			}
		}
	}
	if branch == nil {
		return nil, expect(false, `an object with one member that is named after a branch of its union, as in {"string": "a"}`)
	}
	v, err := native(v, branch)
	return map[string]any{branch.label(): v}, err
}

package misfit

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Explain rewords err, with which encoding/json failed to read data into a value of into's type.
// It never passes on the text of an error that it does not know.
func Explain(err error, data []byte, into any) string {
	if unread := json.NewDecoder(bytes.NewReader(data)).Decode(new(json.RawMessage)); unread != nil {
		return explainSyntax(unread)
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Error()
	}
	if e, ok := errors.AsType[*json.InvalidUnmarshalError](err); ok {
		return e.Error()
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		kind, _, _ := strings.Cut(e.Value, " ")
		if !slices.Contains([]string{"null", "bool", "number", "string", "array", "object"}, kind) {
			kind = "value"
		}
		if e.Field == "" {
			return fmt.Sprintf("a JSON %s does not fit %s", kind, e.Type)
		}
		return fmt.Sprintf("field %q has a JSON %s that does not fit %s", e.Field, kind, e.Type)
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	t := reflect.TypeOf(into)
	return cmp.Or(find(d, t, 0), notValid(t)).Error()
}

func explainSyntax(err error) string {
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Sprintf("the payload is not JSON at byte %d", e.Offset)
	}
	if errors.Is(err, io.EOF) {
		return "the payload is empty"
	}
	return "the payload's JSON is cut short"
}

// A value deeper than maxDepth is blamed as a whole, which keeps its path short.
const maxDepth = 32

// find reads d's next value as a t, part by part, and returns the first part that fails, or nil.
// encoding/json does not say where a type's own method failed.
func find(d *json.Decoder, t reflect.Type, depth int) *Error {
	inner, opening := pointee(t), json.Delim('{')
	switch kind := inner.Kind(); {
	case depth == maxDepth, readsItself(inner):
		return findWhole(d, t)
	case kind == reflect.Array, kind == reflect.Slice && inner.Elem().Kind() != reflect.Uint8:
		opening = '['
	case kind != reflect.Struct && kind != reflect.Map:
		return findWhole(d, t)
	}
	switch token, err := d.Token(); {
	case err == nil && token == nil:
		return nil
	case token != opening:
		return notValid(t)
	}
	for i := 0; d.More(); i++ {
		if opening == '{' {
			if e := findInMember(d, inner, depth+1); e != nil {
				return e
			}
		} else if e := find(d, inner.Elem(), depth+1); e != nil {
			return e.InItem(i)
		}
	}
	_, _ = d.Token() // the JSON is known to be well formed
	return nil
}

func findWhole(d *json.Decoder, t reflect.Type) *Error {
	if d.Decode(reflect.New(t).Interface()) != nil {
		return notValid(t)
	}
	return nil
}

// findInMember reads the next member of an object, which is a struct or a map.
func findInMember(d *json.Decoder, object reflect.Type, depth int) *Error {
	token, _ := d.Token()
	key, _ := token.(string)
	if object.Kind() == reflect.Map {
		if u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](reflect.New(object.Key())); ok && u.UnmarshalText([]byte(key)) != nil {
			return &Error{Text: "has a key that is not a valid " + object.Key().String()}
		}
		if e := find(d, object.Elem(), depth); e != nil {
			return e.InEntry()
		}
		return nil
	}
	f, found := fieldFor(object, key)
	var e *Error
	switch {
	case !found:
		return findWhole(d, reflect.TypeFor[json.RawMessage]())
	case f.quoted:
		e = findQuoted(d, f.typ)
	default:
		e = find(d, f.typ, depth)
	}
	if e != nil {
		return e.InField(f.name)
	}
	return nil
}

// findQuoted lends the value a struct, since only a field can be tagged ",string".
func findQuoted(d *json.Decoder, t reflect.Type) *Error {
	var value json.RawMessage
	holder := reflect.New(reflect.StructOf([]reflect.StructField{{Name: "V", Type: t, Tag: `json:",string"`}}))
	if d.Decode(&value) != nil || json.Unmarshal(fmt.Appendf(nil, `{"V":%s}`, value), holder.Interface()) != nil {
		return &Error{Text: fmt.Sprintf(`is tagged ",string", and is not a valid %s inside a string`, pointee(t))}
	}
	return nil
}

type field struct {
	name   string
	typ    reflect.Type
	quoted bool
}

// fieldFor returns the field that takes a member: that of its exact name, or else the first in another case of letters.
func fieldFor(object reflect.Type, key string) (best field, found bool) {
	for _, f := range reflect.VisibleFields(object) {
		tag := f.Tag.Get("json")
		options := strings.Split(tag, ",")
		name := cmp.Or(options[0], f.Name)
		if promotes := f.Anonymous && options[0] == "" && pointee(f.Type).Kind() == reflect.Struct; promotes || !f.IsExported() || tag == "-" {
			continue
		}
		if name == key && best.name != key || !found && strings.EqualFold(name, key) {
			best, found = field{name, f.Type, slices.Contains(options[1:], "string")}, true
		}
	}
	return best, found
}

func readsItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func notValid(t reflect.Type) *Error {
	if t = pointee(t); t == reflect.TypeFor[time.Time]() {
		return &Error{Text: "is not a time in RFC 3339 form"}
	}
	return &Error{Text: "is not a valid " + t.String()}
}

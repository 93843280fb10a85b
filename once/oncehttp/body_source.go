package oncehttp

import (
	"io"
	"reflect"
	"strings"
)

// A source is the struct that a request's body reads from, or the zero value.
//
// No public API tells an empty body of unknown length from one that has been read, so its methods look at
// the standard library's private fields. They only read them. If a field is gone, [looksWhole] decides.
type source struct{ v reflect.Value }

// maxWrappers bounds the search for a source.
const maxWrappers = 32

// sourceOf looks through each wrapper that has no room to keep bytes, and so passes on what it reads.
func sourceOf(body io.Reader) source {
	s := structAt(reflect.ValueOf(body))
	for range maxWrappers {
		inner := s.wrapped()
		if !inner.v.IsValid() {
			break
		}
		s = inner
	}
	return s
}

func structAt(v reflect.Value) source {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() != reflect.Struct {
		return source{}
	}
	return source{v}
}

func (s source) name() string {
	if !s.v.IsValid() {
		return ""
	}
	return s.v.Type().PkgPath() + "." + s.v.Type().Name()
}

func (s source) field(name string) reflect.Value {
	if !s.v.IsValid() {
		return reflect.Value{}
	}
	return s.v.FieldByName(name)
}

// wrapped returns what s reads from, if that is its only field that can hold bytes.
func (s source) wrapped() (inner source) {
	switch s.name() {
	case "":
		return source{}
	case "net/http.body":
		return structAt(s.field("src"))
	case "io.multiReader": // it drops each reader that it has finished
		if readers := s.field("readers"); readers.Kind() == reflect.Slice && readers.Len() > 0 {
			return structAt(readers.Index(0))
		}
	}
	holders, reader := 0, reflect.TypeFor[io.Reader]()
	for f, v := range s.v.Fields() {
		switch kind := f.Type.Kind(); {
		case f.Type.Implements(reader), reflect.PointerTo(f.Type).Implements(reader):
			holders, inner = holders+1, structAt(v)
		case kind == reflect.Slice, kind == reflect.Array, kind == reflect.String:
			holders++
		}
	}
	if holders != 1 {
		return source{}
	}
	return inner
}

// positions names, for each source that we know, the fields that are zero until content has been read from it.
var positions = map[string][]string{
	"net/http/internal.chunkedReader": {"n", "buf", "checkEnd"},
	"bytes.Buffer":                    {"off"},
	"bytes.Reader":                    {"i"},
	"strings.Reader":                  {"i"},
}

// begun reports whether content has been read from s.
func (s source) begun() (begun, known bool) {
	for _, name := range positions[s.name()] {
		field := s.field(name)
		if !field.IsValid() {
			return false, false
		}
		begun, known = begun || !field.IsZero(), true
	}
	// A Buffer that was read to its end has emptied itself, but its old bytes are still in place.
	if buf := s.field("buf"); s.name() == "bytes.Buffer" && buf.Kind() == reflect.Slice && buf.Len() == 0 && buf.Cap() > 0 {
		begun = !buf.Slice(0, 1).Index(0).IsZero()
	}
	return begun, known
}

// streamLength returns how many bytes an HTTP/2 body had. It must have been read to its end.
func (s source) streamLength() (int64, bool) {
	if n := structAt(s.field("stream")).field("bodyBytes"); n.CanInt() {
		return n.Int(), true
	}
	return 0, false
}

// replaced reports whether s is a copy in memory or a decompressor, and so need not have the request's length.
func (s source) replaced() bool {
	name := s.name()
	return strings.HasPrefix(name, "bytes.") || strings.HasPrefix(name, "strings.") || strings.Contains(name, "compress/")
}

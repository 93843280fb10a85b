package canon

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// Bounds on a value, which may hold a cycle.
const (
	maxValueDepth = 200
	maxValueBytes = 64 << 20
)

// AppendValue appends the form of a decoded event, given as a pointer. It reports false for one that is too large.
//
// It reads the fields themselves, unexported ones too, since a marshaler may hide or round what tells two events apart.
// Fields go by their JSON names and zero ones are left out, so reordering, renaming or adding one keeps the form.
func AppendValue(dst []byte, event any) ([]byte, bool) {
	w := walker{out: dst}
	if !w.value(reflect.ValueOf(event), 0) {
		return dst, false
	}
	return w.out, true
}

// AppendFilled is [AppendValue] without the fields that hold an empty list or map.
// It also returns the sorted names of the fields that it has kept, at any depth.
func AppendFilled(dst []byte, event any) (_ []byte, names []string, _ bool) {
	w := walker{out: dst, filled: map[string]bool{}}
	if !w.value(reflect.ValueOf(event), 0) {
		return dst, nil, false
	}
	return w.out, slices.Sorted(maps.Keys(w.filled)), true
}

type walker struct {
	out    []byte
	filled map[string]bool // nil unless it is for AppendFilled
}

func (w *walker) number(mark byte, n uint64) { w.out = binary.AppendUvarint(append(w.out, mark), n) }

// value takes a v that is not marked as unexported.
func (w *walker) value(v reflect.Value, depth int) bool {
	if depth++; depth > maxValueDepth || len(w.out) > maxValueBytes {
		return false
	}
	switch kind := v.Kind(); {
	case !v.IsValid():
		w.out = append(w.out, 'n')
	case kind == reflect.Bool && v.Bool():
		w.out = append(w.out, 't')
	case kind == reflect.Bool:
		w.out = append(w.out, 'f')
	case v.CanInt():
		w.number('i', uint64(v.Int()))
	case v.CanUint():
		w.number('u', v.Uint())
	case v.CanFloat():
		w.number('d', math.Float64bits(v.Float()))
	case v.CanComplex():
		w.number('c', math.Float64bits(real(v.Complex())))
		w.number('c', math.Float64bits(imag(v.Complex())))
	case kind == reflect.String:
		w.out = appendSized(append(w.out, '"'), v.String())
	case kind == reflect.Pointer:
		return w.value(v.Elem(), depth)
	case kind == reflect.Interface:
		if w.out = append(w.out, ':'); !v.IsNil() { // the type alone may tell two cases apart
			w.out = appendSized(w.out, v.Elem().Type().String())
		}
		return w.value(v.Elem(), depth)
	case kind == reflect.Slice, kind == reflect.Array:
		return w.list(v, depth)
	case kind == reflect.Map:
		return w.entries(v, depth)
	case kind == reflect.Struct:
		return w.fields(v, depth)
	default: // what a function or a channel holds cannot be read
		return v.IsZero()
	}
	return true
}

func (w *walker) list(v reflect.Value, depth int) bool {
	if v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8 {
		var isJSON bool
		if v.Type() == reflect.TypeFor[json.RawMessage]() {
			w.out, isJSON = AppendJSON(append(w.out, 'j'), v.Bytes())
		}
		if !isJSON {
			w.out = appendSized(append(w.out, 'b'), v.Bytes())
		}
		return true
	}
	w.number('[', uint64(v.Len()))
	for i := range v.Len() {
		if !w.value(v.Index(i), depth) {
			return false
		}
	}
	return true
}

func (w *walker) entries(v reflect.Value, depth int) bool {
	w.number('m', uint64(v.Len()))
	start, entries := len(w.out), make([][]byte, 0, v.Len())
	for key, value := range v.Seq2() {
		from := len(w.out)
		if !w.value(key, depth) || !w.value(value, depth) {
			return false
		}
		entries = append(entries, bytes.Clone(w.out[from:]))
	}
	slices.SortFunc(entries, bytes.Compare)
	w.out = append(w.out[:start], bytes.Join(entries, nil)...)
	return true
}

func (w *walker) fields(v reflect.Value, depth int) bool {
	if instant := reflect.TypeFor[time.Time](); v.CanConvert(instant) { // its zone may be that of the process that decoded it
		t, _ := reflect.TypeAssert[time.Time](v.Convert(instant))
		w.number('T', uint64(t.Unix()))
		w.number('.', uint64(t.Nanosecond()))
		return true
	}
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	w.out = append(w.out, '{')
	for _, f := range fieldsOf(v.Type()) {
		value := v.Field(f.index)
		if value.IsZero() {
			continue
		}
		if w.filled != nil {
			if kind := value.Kind(); (kind == reflect.Slice || kind == reflect.Map) && value.Len() == 0 {
				continue
			}
			w.filled[f.name] = true
		}
		if !value.CanInterface() {
			value = reflect.NewAt(value.Type(), value.Addr().UnsafePointer()).Elem()
		}
		if w.out = appendSized(append(w.out, ','), f.name); !w.value(value, depth) {
			return false
		}
	}
	w.out = append(w.out, '}')
	return true
}

type field struct {
	name  string
	index int
}

var fieldCache sync.Map // reflect.Type -> []field

func fieldsOf(t reflect.Type) []field {
	if fields, ok := fieldCache.Load(t); ok {
		return fields.([]field)
	}
	_, protobuf := reflect.PointerTo(t).MethodByName("ProtoReflect")
	var fields []field
	for i := range t.NumField() {
		f := t.Field(i)
		if protobuf && (f.Name == "state" || f.Name == "sizeCache") { // the runtime's own, and no content
			continue
		}
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name = cmp.Or(name, f.Name); slices.ContainsFunc(fields, func(g field) bool { return g.name == name }) {
			name += "," + f.Name
		}
		fields = append(fields, field{name, i})
	}
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	fieldCache.Store(t, fields)
	return fields
}

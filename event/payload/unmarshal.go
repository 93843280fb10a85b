package payload

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/wire/misfit"
)

const (
	maxDepth = 1000
	// Alternatives within alternatives can take exponential time, so a payload may take this many steps.
	baseSteps, stepsPerByte = 10_000, 16
)

var errTooComplex = &misfit.Error{Text: "is nested too deeply, or fits its alternatives in too many ways"}

// Unmarshal reads data into the struct that into points to. It is for the code that outboxgen writes.
// It calls no UnmarshalJSON, so the payload is parsed once. Its errors quote nothing of the payload.
func Unmarshal(data []byte, into any) error {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	var tree any
	if err := d.Decode(&tree); err != nil {
		return err
	}
	r := reader{steps: baseSteps + stepsPerByte*len(data)}
	v := reflect.ValueOf(into).Elem()
	v.SetZero()
	switch f := r.read(tree, v); {
	case r.exhausted:
		return errTooComplex
	case f != nil:
		return f
	}
	return nil
}

func wrongKind(value any, want string) *misfit.Error {
	kind := "null"
	switch value.(type) {
	case bool:
		kind = "a boolean"
	case json.Number:
		kind = "a number"
	case string:
		kind = "a string"
	case []any:
		kind = "an array"
	case map[string]any:
		kind = "an object"
	}
	return &misfit.Error{Text: "is " + kind + ", and must be " + want}
}

type reader struct {
	steps, depth int
	exhausted    bool
	// unknown counts the members that no field took.
	unknown int
}

// read sets v, which is zero and addressable.
func (r *reader) read(value any, v reflect.Value) *misfit.Error {
	r.steps--
	r.depth++
	defer func() { r.depth-- }()
	if r.exhausted = r.exhausted || r.steps < 0 || r.depth > maxDepth; r.exhausted {
		return &misfit.Error{}
	}
	switch into := v.Addr().Interface().(type) {
	case *any:
		*into = value
		return nil
	case *json.Number:
		return assign(value, into, "a number")
	case *[]byte:
		return readBytes(value, into)
	case encoding.TextUnmarshaler:
		return readText(value, into)
	}
	switch v.Kind() {
	case reflect.Pointer:
		if value == nil {
			return nil
		}
		v.Set(reflect.New(v.Type().Elem()))
		return r.read(value, v.Elem())
	case reflect.Struct:
		return r.structure(value, v)
	case reflect.Slice:
		return r.list(value, v)
	case reflect.Map:
		return r.entries(value, v, nil)
	case reflect.String:
		var s string
		f := assign(value, &s, "a string")
		v.SetString(s)
		return f
	case reflect.Bool:
		var b bool
		f := assign(value, &b, "a boolean")
		v.SetBool(b)
		return f
	}
	return readNumber(value, v)
}

func assign[T any](value any, into *T, want string) *misfit.Error {
	var ok bool
	if *into, ok = value.(T); !ok {
		return wrongKind(value, want)
	}
	return nil
}

func readBytes(value any, into *[]byte) *misfit.Error {
	var s string
	if f := assign(value, &s, "a string"); f != nil {
		return f
	}
	var err error
	if *into, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(s, "=\r\n")); err != nil {
		return &misfit.Error{Text: "is not base64"}
	}
	return nil
}

func readText(value any, into encoding.TextUnmarshaler) *misfit.Error {
	s, ok := value.(string)
	want := "a valid " + reflect.TypeOf(into).Elem().Name()
	switch into.(type) {
	case *time.Time:
		s, want = strings.ToUpper(s), "a time in RFC 3339 form, with its offset" // which allows t and z
	case *Date:
		want = "a date in the form YYYY-MM-DD"
	case *Decimal:
		if n, isNumber := value.(json.Number); isNumber {
			s, ok = string(n), true
		}
	}
	switch {
	case !ok:
		return wrongKind(value, want)
	case into.UnmarshalText([]byte(s)) != nil:
		return &misfit.Error{Text: "is not " + want}
	}
	return nil
}

func readNumber(value any, v reflect.Value) *misfit.Error {
	var n json.Number
	if f := assign(value, &n, "a number"); f != nil {
		return f
	}
	digits := string(n)
	if !v.CanFloat() && strings.ContainsAny(digits, ".eE") { // JSON Schema counts 1.0 and 1e3 as integers
		if r := Decimal(n).Rat(); r != nil && r.IsInt() {
			digits = r.Num().String()
		}
	}
	var err error
	switch {
	case v.CanInt():
		var i int64
		i, err = strconv.ParseInt(digits, 10, v.Type().Bits())
		v.SetInt(i)
	case v.CanUint():
		var u uint64
		u, err = strconv.ParseUint(digits, 10, v.Type().Bits())
		v.SetUint(u)
	case v.CanFloat():
		var f float64
		f, err = strconv.ParseFloat(digits, v.Type().Bits())
		v.SetFloat(f)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return &misfit.Error{Text: "has a number that does not fit " + v.Kind().String()}
	}
	return nil
}

func (r *reader) list(value any, v reflect.Value) *misfit.Error {
	var items []any
	if f := assign(value, &items, "an array"); f != nil {
		return f
	}
	v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	for i, item := range items {
		v.Grow(1) // not all at once, as the first may fail
		v.SetLen(i + 1)
		if f := r.read(item, v.Index(i)); f != nil {
			return f.InItem(i)
		}
	}
	return nil
}

// entries reads an object's members into a map, but for those in skip.
func (r *reader) entries(value any, v reflect.Value, skip map[string]bool) *misfit.Error {
	var object map[string]any
	if f := assign(value, &object, "an object"); f != nil {
		return f
	}
	v.Set(reflect.MakeMap(v.Type()))
	r.steps -= len(object)
	for _, key := range slices.Sorted(maps.Keys(object)) { // so that a payload always gives the same error
		if skip[key] {
			continue
		}
		item := reflect.New(v.Type().Elem()).Elem()
		if f := r.read(object[key], item); f != nil {
			return f.InEntry()
		}
		v.SetMapIndex(reflect.ValueOf(key), item)
	}
	return nil
}

func (r *reader) structure(value any, v reflect.Value) *misfit.Error {
	l := layoutOf(v.Type())
	switch {
	case l.value >= 0:
		return r.read(value, v.Field(l.value))
	case l.alternatives != nil:
		return r.choose(value, v, l)
	}
	var object map[string]any
	if f := assign(value, &object, "an object"); f != nil {
		return f
	}
	unknown := len(object)
	for _, m := range l.members {
		if _, present := object[m.name]; present {
			unknown--
		} else if !m.optional {
			return (&misfit.Error{Text: "is required, and missing"}).InField(m.name)
		}
	}
	for _, m := range l.members {
		if item := object[m.name]; item != nil || !m.optional && !m.nullable {
			if f := r.read(item, v.Field(m.index)); f != nil {
				return f.InField(m.name)
			}
		}
	}
	if l.extra >= 0 && unknown > 0 {
		return r.entries(object, v.Field(l.extra), l.known)
	}
	r.unknown += unknown
	return nil
}

// choose sets the alternatives that value fits. Under oneof those are the ones that leave the fewest members unread.
func (r *reader) choose(value any, v reflect.Value, l *layout) *misfit.Error {
	if value == nil {
		return wrongKind(value, "one of its alternatives")
	}
	object, isObject := value.(map[string]any)
	before, best := r.unknown, -1
	var faults []*misfit.Error
	for _, a := range l.alternatives {
		if !a.admits(object) {
			continue
		}
		r.unknown = 0
		trial := reflect.New(v.Field(a.index).Type()).Elem()
		if f := r.read(value, trial); f != nil {
			faults = append(faults, f)
			continue
		}
		better := best < 0 || r.unknown < best
		if better && !l.anyOf {
			v.SetZero()
		}
		if better || l.anyOf || isObject && r.unknown == best {
			v.Field(a.index).Set(trial)
		}
		if better {
			best = r.unknown
		}
	}
	switch r.unknown = before + max(best, 0); {
	case best >= 0:
		return nil
	case len(faults) == 1:
		return faults[0]
	}
	return &misfit.Error{Text: "fits none of the alternatives of " + v.Type().Name()}
}

// admits reports whether each member that a names is absent or has one of its values.
func (a alternative) admits(object map[string]any) bool {
	for name, values := range a.when {
		switch value := object[name].(type) {
		case nil:
		case string, json.Number, bool:
			if !slices.Contains(values, fmt.Sprint(value)) {
				return false
			}
		default:
			return false
		}
	}
	return true
}

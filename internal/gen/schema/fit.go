package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/shape"
)

// A fitter walks a struct and a given schema together. It reports what would fail or be lost for every
// value of some sort. The codec checks the rest, such as ranges and patterns, on each message.
type fitter struct {
	*builder
	file string
	seen map[meeting]bool
}

type meeting struct {
	*shape.Shape
	*outline
}

func (b *builder) fit(file string, root *outline) {
	f := &fitter{b, file, map[meeting]bool{}}
	f.value(b.event.Payload, member{outline: root}, b.eventSite())
}

func (f *fitter) report(at site, format string, args ...any) {
	f.problems.Errorf(at.pos, "%s does not fit %s: %s", at.path, f.file, fmt.Sprintf(format, args...))
}

func (f *fitter) value(ref *shape.Shape, m member, at site) {
	def, _ := f.pkg.Defs.Resolve(ref)
	s, writes := def.Form(), !f.event.Consumed
	if m.kind == shape.Any || s.Kind == shape.Any || s.Kind == shape.Custom || ref.ReadsItself && !writes {
		return
	}
	if !f.matches(def, m.outline) {
		f.report(at, "it is %s in Go, and %s in the schema", describe(s), m.name)
		return
	}
	if writes && isNullable(ref) && !m.nullable {
		f.report(at, "it may be null, and the schema does not allow that; use a type that cannot be nil")
	}
	for _, value := range s.Enum {
		if writes && m.symbols != nil && !slices.Contains(m.symbols, fmt.Sprint(value)) {
			f.report(at, "%s has the value %q, which the schema lacks", s.Go, value)
		}
	}
	if f.seen[meeting{def, m.outline}] {
		return
	}
	f.seen[meeting{def, m.outline}] = true
	if s.Elem != nil && m.elem != nil {
		f.value(s.Elem, *m.elem, at)
	} else if s.Kind == shape.Object && m.kind == shape.Object {
		f.fields(s, m.outline, at)
	}
}

func describe(s *shape.Shape) string {
	if s.Quoted {
		return "a quoted " + string(s.Kind)
	}
	return string(s.Kind)
}

var stringKinds = []shape.Kind{shape.String, shape.Time, shape.Date, shape.UUID, shape.Decimal, shape.Bytes}

// matches compares the types, but not what they hold. Another team's values must all fit in Go's type. Ours need only be of the schema's sort.
func (f *fitter) matches(def *shape.Shape, o *outline) bool {
	s, reads, isJSON := def.Form(), f.event.Consumed, f.event.Schema.Format == model.JSONSchema
	isInteger := o.kind.IsInteger() || o.kind == shape.BigInt
	switch kind := s.Kind; {
	case o.kind == shape.Any:
		return true
	case s.Quoted:
		return o.kind == shape.String || o.kind == shape.Decimal && kind != shape.Bool && kind != shape.String
	case kind == shape.String, kind == shape.Text:
		return slices.Contains(stringKinds, o.kind)
	case kind == shape.Bytes:
		return o.kind == kind || o.kind == shape.String && isJSON
	case slices.Contains(stringKinds, kind):
		return o.kind == kind || o.kind == shape.String && o.symbols == nil || kind == shape.Decimal && reads && (isInteger || o.kind == shape.Number)
	case kind.IsInteger():
		return isInteger && (!reads || kind.Bits() >= o.kind.Bits()) || o.kind == shape.Number && !reads
	case kind.IsFloat():
		return o.kind == shape.Number || o.kind == kind || o.kind.IsFloat() && reads == (kind == "float64")
	case kind == shape.BigInt:
		return isInteger || o.kind == shape.Number && !reads
	case kind == shape.Number:
		return isInteger || o.kind == kind || o.kind.IsFloat() || o.kind == shape.Decimal && def.Kind == kind
	case kind == shape.Array:
		return o.kind == shape.List
	case kind == shape.Map, kind == shape.Object:
		return o.kind == shape.Map || o.kind == shape.Object
	}
	return o.kind == s.Kind
}

func (f *fitter) fields(s *shape.Shape, o *outline, at site) {
	writes := !f.event.Consumed
	var keys []string
	for _, m := range o.members {
		keys = append(keys, m.key)
		if writes && m.required && !slices.ContainsFunc(s.Fields, func(field shape.Field) bool { return field.Name == m.key }) {
			f.report(at, "the schema requires %q; add a field with that JSON name", m.key)
		}
	}
	for _, field := range s.Fields {
		at, i := at.enter(field), slices.Index(keys, field.Name)
		if i < 0 && !writes { // encoding/json reads a name in any case
			i = slices.IndexFunc(keys, func(key string) bool { return strings.EqualFold(key, field.Name) })
		}
		if i < 0 {
			if !o.open {
				f.report(at, "the schema has no %q%s", field.Name, diag.Hint(field.Name, keys))
			}
			continue
		}
		switch m := o.members[i]; {
		case writes && field.Optional && m.required:
			f.report(at, "it may be left out, and the schema requires it; remove omitempty or omitzero")
		case writes && field.OmitsZero && m.odd:
			f.report(at, "its zero value is left out, and would be read as the schema's default, which is another; remove omitempty or omitzero")
		}
		f.value(field.Type, o.members[i], at)
	}
}

package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/token"
	"regexp"
	"slices"
	"strconv"

	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/shape"
)

// An avroType is an Avro schema in the form of an object. A name is a string, and a union is a []any.
type avroType struct {
	Type        string      `json:"type"`
	Name        string      `json:"name,omitempty"`
	Namespace   string      `json:"namespace,omitempty"`
	Aliases     []string    `json:"aliases,omitempty"`
	Doc         string      `json:"doc,omitempty"`
	LogicalType string      `json:"logicalType,omitempty"`
	Precision   int         `json:"precision,omitempty"`
	Scale       *int        `json:"scale,omitempty"`
	Items       any         `json:"items,omitempty"`
	Values      any         `json:"values,omitempty"`
	Symbols     []string    `json:"symbols,omitempty"`
	Default     string      `json:"default,omitempty"`
	Fields      []avroField `json:"fields,omitzero"`
}

type avroField struct {
	Name    string          `json:"name"`
	Doc     string          `json:"doc,omitempty"`
	Type    any             `json:"type"`
	Default json.RawMessage `json:"default,omitempty"`
}

// An avroWriter derives one schema. Avro defines a named type where it is first used.
type avroWriter struct {
	*builder
	namespace string
	// names holds the name of each record, by its shape, and of each enum, by its Go name and symbols.
	names map[any]string
	taken map[string]bool
	// open holds the lists and maps that are being written, with no record since.
	open []*shape.Shape
}

// A site is where a shape is used.
type site struct {
	// pos is that of the nearest field that the package declares, and path leads from that field.
	pos  token.Position
	path string
	// name is what a struct without a name is called here.
	name string
}

func (at site) enter(f shape.Field) site {
	if f.Pos.IsValid() {
		return site{f.Pos, f.Go, at.name + f.Go}
	}
	return site{at.pos, at.path + "." + f.Go, at.name + f.Go}
}

func (b *builder) eventSite() site {
	return site{pos: b.pkg.Position(b.event.Type.Pos()), path: b.event.Type.Name()}
}

func (b *builder) avro() any {
	e, at := b.event, b.eventSite()
	space, name := split(e.Schema.Record)
	w := &avroWriter{builder: b, namespace: space, names: map[any]string{}, taken: map[string]bool{}}
	def, _ := b.pkg.Defs.Resolve(e.Payload)
	if def.Form().Kind != shape.Object {
		return w.refuse(at, "has its own marshaler, so its fields are not known; describe them with //outbox:schema, or give schema=FILE.avsc")
	}
	w.names[def], w.taken[name] = name, true
	record := w.record(def.Form(), name, at)
	record.Namespace, record.Doc = space, e.Doc
	// Where versions share a subject, the registry then judges their fields and not their names.
	for old := e.Previous; old != nil; old = old.Previous {
		alias := old.Schema.Record
		if oldSpace, short := split(alias); oldSpace == space {
			alias = short // the only form that AsyncAPI's schema of Avro takes
		}
		if old.Schema.Format == model.Avro && alias != "" && alias != name && !slices.Contains(record.Aliases, alias) {
			record.Aliases = append(record.Aliases, alias)
		}
	}
	return record
}

func (w *avroWriter) refuse(at site, format string, args ...any) any {
	w.problems.Errorf(at.pos, "%s %s", at.path, fmt.Sprintf(format, args...))
	return "null"
}

func (w *avroWriter) record(s *shape.Shape, name string, at site) *avroType {
	open := w.open
	w.open, at.name = nil, name
	record := &avroType{Type: "record", Name: name, Doc: s.Doc, Fields: []avroField{}}
	for _, f := range s.Fields {
		record.Fields = append(record.Fields, w.field(f, at.enter(f)))
	}
	w.open = open
	return record
}

// field gives a default to each field that may be left out, so such a field can also be added later.
// Any other has none: a message that lacks an amount must not be read as one of 0.
func (w *avroWriter) field(f shape.Field, at site) avroField {
	if !shape.AvroName.MatchString(f.Name) {
		w.refuse(at, "has the JSON name %q, which Avro does not allow; use a-z, A-Z, 0-9 and '_', as in json:%q", f.Name, identifier(f.Name))
	}
	out := avroField{Name: f.Name, Doc: f.Doc, Type: w.plain(f.Type, at)}
	if zero := zeroOf(out.Type); f.OmitsZero && zero != "" {
		out.Default = json.RawMessage(zero)
	} else if f.Optional || isNullable(f.Type) {
		out.Type, out.Default = []any{"null", out.Type}, json.RawMessage("null")
	}
	return out
}

// zeroOf returns the default that reads as Go's zero value, if the type has one.
func zeroOf(t any) string {
	if object, ok := t.(*avroType); ok && object.LogicalType == "" && object.Name == "" {
		t = object.Type
	}
	name, _ := t.(string)
	return map[string]string{
		"boolean": "false", "int": "0", "long": "0", "float": "0.0", "double": "0.0", "string": `""`, "bytes": `""`, "array": "[]", "map": "{}",
	}[name]
}

// isNullable is false for a nil slice or map, which is written as an empty one.
func isNullable(s *shape.Shape) bool {
	form := s.Form()
	return form.Nullable && form.Pointer
}

func (w *avroWriter) element(s *shape.Shape, at site) any {
	if isNullable(s) {
		return []any{"null", w.plain(s, at)}
	}
	return w.plain(s, at)
}

// plain returns the type of s where it is not null.
func (w *avroWriter) plain(ref *shape.Shape, at site) any {
	def, _ := w.pkg.Defs.Resolve(ref)
	s := def.Form()
	switch f := s.Format; {
	case f.Word == shape.AsDecimal:
		return &avroType{Type: "bytes", LogicalType: f.Word, Precision: f.Precision, Scale: &f.Scale}
	case s.Quoted:
		return "string"
	}
	switch s.Kind {
	case shape.Bool:
		return "boolean"
	case "int8", "int16", "int32", "uint8", "uint16":
		return "int"
	case "int64", "uint32", "uint64":
		return "long"
	case "float32":
		return "float"
	case "float64":
		return "double"
	case shape.String:
		return w.enum(s, at)
	case shape.Text, shape.Decimal: // without a precision, only a string keeps every digit
		return "string"
	case shape.Bytes:
		return "bytes"
	case shape.Time:
		return &avroType{Type: "long", LogicalType: cmp.Or(s.Format.Word, shape.AsMicros)}
	case shape.Date:
		return &avroType{Type: "int", LogicalType: shape.AsDate}
	case shape.UUID:
		return &avroType{Type: "string", LogicalType: shape.AsUUID}
	case shape.List, shape.Array, shape.Map:
		return w.collection(def, at)
	case shape.Object:
		name, known := w.name(def, s, at)
		if known {
			return name
		}
		return w.record(s, name, at)
	}
	return w.refuse(at, "%s", inexpressible(def))
}

func inexpressible(s *shape.Shape) string {
	switch kind := s.Form().Kind; {
	case s.Kind == shape.Number:
		return `is a number of any size, which Avro lacks; give its digits with a tag such as outbox:"decimal(18,2)"`
	case s.Schema != nil:
		return `has an outbox:schema that is not one Avro type; give it a single "type", with "format": "double" for a number, or use schema=FILE.avsc`
	case kind == shape.Number || kind == shape.BigInt:
		return fmt.Sprintf(`holds %s, which is a number of any size that cannot be read from an Avro decimal; use a decimal type or json.Number, with a tag such as outbox:"decimal(18,2)"`, s.Go)
	case kind == shape.Custom:
		return fmt.Sprintf("holds %s, whose MarshalJSON may write anything; say what with //outbox:schema, or with an outbox tag", s.Name)
	}
	return "may hold any value, which Avro cannot express; use a concrete type or a string, or schema=json"
}

func (w *avroWriter) collection(def *shape.Shape, at site) any {
	if slices.Contains(w.open, def) {
		return w.refuse(at, "holds %s, which contains itself without a struct between; Avro can refer only to records, so put it in one", def.Go)
	}
	w.open = append(w.open, def)
	elem := w.element(def.Form().Elem, at)
	w.open = w.open[:len(w.open)-1]
	if def.Form().Kind == shape.Map {
		return &avroType{Type: "map", Values: elem}
	}
	return &avroType{Type: "array", Items: elem}
}

// fallback matches the symbol that a reader may take for one that was added after its time.
var fallback = regexp.MustCompile(`(?i)(^|_)(unknown|unspecified|unrecogni[sz]ed)$`)

// enum invents no default. Without one, a reader fails on a new symbol, and does not apply the message with another.
func (w *avroWriter) enum(s *shape.Shape, at site) any {
	enum := &avroType{Type: "enum", Doc: s.Doc}
	for _, value := range s.Enum {
		symbol, _ := value.(string)
		if !shape.AvroName.MatchString(symbol) {
			if s.Format != (shape.Format{}) {
				return w.refuse(at, "holds %s, whose value %q cannot be a symbol in Avro; change it, or remove the format to send strings", s.Go, symbol)
			}
			return "string"
		}
		if enum.Symbols = append(enum.Symbols, symbol); enum.Default == "" && fallback.MatchString(symbol) {
			enum.Default = symbol
		}
	}
	if enum.Symbols == nil {
		return "string"
	}
	name, known := w.name(fmt.Sprint(s.Go, s.Format.Name, enum.Symbols), s, at)
	if known {
		return name
	}
	enum.Name = name
	return enum
}

// name returns the name of a record or an enum, and whether the schema has defined it already.
// It leaves out the Go package, so that a type may move.
func (w *avroWriter) name(identity any, s *shape.Shape, at site) (name string, known bool) {
	if name, known = w.names[identity]; known {
		return w.namespace + "." + name, true
	}
	base := cmp.Or(s.Format.Name, camel(typeSyntax.Replace(cmp.Or(s.Go, at.name))))
	if s.Format.Name != "" && w.taken[base] {
		w.refuse(at, "is given the name %s, which another type in the schema of %s has; choose another", base, w.event.Name)
	}
	name = base
	for n := 2; w.taken[name]; n++ {
		name = base + strconv.Itoa(n)
	}
	w.names[identity], w.taken[name] = name, true
	return name, false
}

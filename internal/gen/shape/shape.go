// Package shape works out, from Go types, what encoding/json writes for them, and whether it reads that back.
// The contract stores shapes, and JSON Schemas are made from them.
package shape

import (
	"encoding/json"
	"go/token"
	"strconv"
	"strings"
)

// A Kind is a JSON form. Besides those below, the names of Go's basic types are kinds:
// bool, string, int8 to uint64, float32 and float64.
type Kind string

const (
	Any    Kind = "any"    // any JSON value
	Custom Kind = "custom" // whatever MarshalJSON writes
	Text   Kind = "text"   // whatever string MarshalText writes
	Time   Kind = "time"
	UUID   Kind = "uuid"
	Bytes  Kind = "bytes"  // base64
	Number Kind = "number" // of any size and precision
	BigInt Kind = "bigint"
	List   Kind = "list"
	Array  Kind = "array" // of a fixed length
	Map    Kind = "map"
	Object Kind = "object"
	Ref    Kind = "ref" // to a named shape

	Bool   Kind = "bool"
	String Kind = "string"

	// These are strings, and only [Shape.Writes] has them.
	Decimal Kind = "decimal"
	Date    Kind = "date"
)

// IsInteger reports whether k is one of int8 to uint64.
func (k Kind) IsInteger() bool { return strings.HasPrefix(strings.TrimPrefix(string(k), "u"), "int") }

// IsFloat reports whether k is float32 or float64.
func (k Kind) IsFloat() bool { return strings.HasPrefix(string(k), "float") }

// Bits returns the width of an integer or a float.
func (k Kind) Bits() int {
	bits, _ := strconv.Atoi(strings.TrimLeft(string(k), "uintfloa")) // other kinds have none
	return bits
}

// A Shape is the JSON form of a Go type.
type Shape struct {
	Kind Kind `json:"kind"`
	// Name is a Ref's entry in Defs, or the Go type of a Custom that has no Schema.
	Name     string `json:"name,omitempty"`
	Nullable bool   `json:"nullable,omitempty"`
	// Quoted is set if the value is written inside a string, as the ",string" option asks.
	Quoted bool  `json:"quoted,omitempty"`
	Len    int64 `json:"len,omitempty"`
	// Key is the kind of a Map's keys.
	Key    Kind    `json:"key,omitempty"`
	Elem   *Shape  `json:"elem,omitempty"`
	Fields []Field `json:"fields,omitempty"`
	// Removed holds the fields that an Object once had. Only a contract sets it.
	Removed []Removed `json:"removed,omitempty"`
	// Schema is the JSON Schema that the user declared for a Custom.
	Schema json.RawMessage `json:"schema,omitempty"`

	// The rest is for schemas. A contract leaves it out, so knowing more of a type breaks none.

	Doc string `json:"-"`
	// Pos is valid for an Object that the package itself declares.
	Pos token.Position `json:"-"`
	// Go is the name of the Go type, without any package's, if it has one.
	Go string `json:"-"`
	// Pointer is set if null differs from empty. A nil slice or map is Nullable too, but means nothing else.
	Pointer bool `json:"-"`
	// Writes says more exactly what a Custom, a Text or a String holds, where that is known.
	Writes *Shape `json:"-"`
	// Also holds the strings that are written in place of a value, such as "NaN".
	Also []string `json:"-"`
	// Enum holds the type's constants, as strings or as json.Number, if they are all of its values.
	Enum   []any  `json:"-"`
	Format Format `json:"-"`
	// ReadsItself is set if the type has an unmarshaler, and so may take other forms than it writes.
	ReadsItself bool `json:"-"`
}

// Form returns s as exactly as it is known.
func (s *Shape) Form() *Shape {
	if s.Writes == nil {
		return s
	}
	form := *s.Writes
	form.Nullable = form.Nullable || s.Nullable
	form.Pointer, form.Go, form.Format = form.Nullable, s.Go, s.Format
	return &form
}

// A Field is a member of an Object.
type Field struct {
	Name string `json:"name"`
	// Go is the field's name in Go, by which a change of Name is known for a rename.
	Go string `json:"go"`
	// Optional is set if the field is not always written.
	Optional bool `json:"optional,omitempty"`
	// Protobuf is the wire type and number from a protobuf tag.
	Protobuf string `json:"protobuf,omitempty"`
	Type     *Shape `json:"type"`

	Doc string `json:"-"`
	// OmitsZero is set if the field is left out only when it is false, 0, "" or empty, and has no method that reads it.
	OmitsZero bool `json:"-"`
	// Pos is valid if the package itself declares the field.
	Pos token.Position `json:"-"`
}

// A Removed is a field that is gone from the code, but that old messages may hold.
type Removed struct {
	Field
	// Types holds what the field's type referred to.
	Types Defs `json:"types,omitempty"`
}

// Defs holds named shapes, which may refer to each other and to themselves. None is a Ref.
type Defs map[string]*Shape

// Resolve returns what s refers to, and whether null may be written in its place.
func (d Defs) Resolve(s *Shape) (def *Shape, nullable bool) {
	if s.Kind != Ref {
		return s, s.Nullable
	}
	return d[s.Name], s.Nullable
}

// Walk calls visit for s and for each shape written inside it. It does not follow a Ref.
func (s *Shape) Walk(visit func(*Shape)) {
	visit(s)
	if s.Elem != nil {
		s.Elem.Walk(visit)
	}
	for _, f := range s.Fields {
		if f.Type != nil {
			f.Type.Walk(visit)
		}
	}
}

// Reachable returns the named shapes that roots need.
func (d Defs) Reachable(roots ...*Shape) Defs {
	found := Defs{}
	var visit func(*Shape)
	visit = func(s *Shape) {
		if s.Kind == Ref && found[s.Name] == nil {
			found[s.Name] = d[s.Name]
			d[s.Name].Walk(visit)
		}
	}
	for _, root := range roots {
		root.Walk(visit)
	}
	return found
}

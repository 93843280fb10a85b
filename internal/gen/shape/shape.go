// Package shape works out, from Go types, what encoding/json writes for them, and whether it reads that back.
// The contract stores shapes, and JSON Schemas are made from them.
package shape

import (
	"encoding/json"
	"go/token"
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
)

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

	Doc string `json:"-"`
	// Pos is valid for an Object that the package itself declares.
	Pos token.Position `json:"-"`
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

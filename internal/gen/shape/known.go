package shape

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
)

var (
	infinities = []string{"infinity", "-infinity"}
	nonNumbers = []string{"NaN", "Infinity", "-Infinity"}
)

// libraries holds what the marshalers of common types write, by the type's full name without a major version.
var libraries = map[string]Shape{
	"github.com/shopspring/decimal.Decimal":     {Kind: Decimal},
	"github.com/shopspring/decimal.NullDecimal": {Kind: Decimal, Nullable: true},
	"github.com/govalues/decimal.Decimal":       {Kind: Decimal},
	"github.com/govalues/decimal.NullDecimal":   {Kind: Decimal, Nullable: true},
	"github.com/quagmt/udecimal.Decimal":        {Kind: Decimal},
	"github.com/cockroachdb/apd.Decimal":        {Kind: Decimal, Also: []string{"NaN", "-NaN", "sNaN", "-sNaN", "Infinity", "-Infinity"}},

	"github.com/gofrs/uuid.NullUUID": {Kind: UUID, Nullable: true},

	"cloud.google.com/go/civil.Date":             {Kind: Date},
	"github.com/golang-sql/civil.Date":           {Kind: Date},
	"github.com/oapi-codegen/runtime/types.Date": {Kind: Date},

	"github.com/jackc/pgx/pgtype.Bool":        {Kind: Bool, Nullable: true},
	"github.com/jackc/pgx/pgtype.Date":        {Kind: Date, Nullable: true, Also: infinities},
	"github.com/jackc/pgx/pgtype.Float4":      {Kind: "float32", Nullable: true},
	"github.com/jackc/pgx/pgtype.Float8":      {Kind: "float64", Nullable: true},
	"github.com/jackc/pgx/pgtype.Int2":        {Kind: "int16", Nullable: true},
	"github.com/jackc/pgx/pgtype.Int4":        {Kind: "int32", Nullable: true},
	"github.com/jackc/pgx/pgtype.Int8":        {Kind: "int64", Nullable: true},
	"github.com/jackc/pgx/pgtype.Numeric":     {Kind: Number, Nullable: true, Also: nonNumbers},
	"github.com/jackc/pgx/pgtype.Text":        {Kind: String, Nullable: true},
	"github.com/jackc/pgx/pgtype.Timestamp":   {Kind: Text, Nullable: true}, // it has no zone, so it is not RFC 3339
	"github.com/jackc/pgx/pgtype.Timestamptz": {Kind: Time, Nullable: true, Also: infinities},
	"github.com/jackc/pgx/pgtype.UUID":        {Kind: UUID, Nullable: true},
	"github.com/jackc/pgx/pgtype.Uint32":      {Kind: "uint32", Nullable: true},
}

var majorVersion = regexp.MustCompile(`/v\d+([./])`)

// writtenBy returns what the marshaler of the type with that full name writes, or nil.
func writtenBy(owner string) *Shape {
	if s, ok := libraries[majorVersion.ReplaceAllString(owner, "$1")]; ok {
		return &s
	}
	return nil
}

var stringFormats = map[string]Kind{"date-time": Time, "date": Date, "uuid": UUID, "decimal": Decimal}

// describedBy returns the shape that a declared JSON Schema gives, or nil unless that is of one type throughout.
func describedBy(schema json.RawMessage) *Shape {
	var d struct {
		Type                        any
		Format, Description         string
		Items, AdditionalProperties json.RawMessage
		Properties                  map[string]json.RawMessage
		Required                    []string
	}
	if json.Unmarshal(schema, &d) != nil {
		return nil
	}
	s := &Shape{}
	if list, _ := d.Type.([]any); len(list) == 2 && slices.Contains(list, any("null")) {
		s.Nullable, d.Type = true, list[1-slices.Index(list, any("null"))]
	}
	name, _ := d.Type.(string)
	switch {
	case name == "boolean":
		s.Kind = Bool
	case name == "string" && stringFormats[d.Format] != "":
		s.Kind = stringFormats[d.Format]
	case name == "string":
		s.Kind = Text
	case name == "integer" && d.Format == "int32":
		s.Kind = "int32"
	case name == "integer":
		s.Kind = "int64"
	case name == "number" && (d.Format == "float" || d.Format == "double"):
		s.Kind = "float64"
	case name == "number":
		s.Kind = Number
	case name == "array":
		s.Kind, s.Elem = List, describedBy(d.Items)
	case name == "object" && d.Properties == nil:
		s.Kind, s.Key, s.Elem = Map, String, describedBy(d.AdditionalProperties)
	case name == "object":
		s.Kind = Object
		for _, name := range slices.Sorted(maps.Keys(d.Properties)) {
			f := Field{Name: name, Go: name, Optional: !slices.Contains(d.Required, name), Type: describedBy(d.Properties[name])}
			if f.Type == nil {
				return nil
			}
			s.Fields = append(s.Fields, f)
		}
	}
	if s.Kind == "" || (s.Kind == List || s.Kind == Map) && s.Elem == nil {
		return nil
	}
	s.Pointer = s.Nullable
	return s
}

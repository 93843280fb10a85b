// Package draft7 describes shapes in JSON Schema, draft 7.
package draft7

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/shape"
)

// URI is the value of "$schema".
const URI = "http://json-schema.org/draft-07/schema#"

// A Schema is a JSON Schema.
type Schema struct {
	Dialect         string             `json:"$schema,omitempty"`
	Title           string             `json:"title,omitempty"`
	Ref             string             `json:"$ref,omitempty"`
	Description     string             `json:"description,omitempty"`
	Type            typeList           `json:"type,omitempty"`
	Format          string             `json:"format,omitempty"`
	Const           string             `json:"const,omitempty"`
	Enum            []any              `json:"enum,omitempty"`
	Pattern         string             `json:"pattern,omitempty"`
	ContentEncoding string             `json:"contentEncoding,omitempty"`
	Minimum         json.Number        `json:"minimum,omitempty"`
	Maximum         json.Number        `json:"maximum,omitempty"`
	Items           *Schema            `json:"items,omitempty"`
	MinItems        *int64             `json:"minItems,omitempty"`
	MaxItems        *int64             `json:"maxItems,omitempty"`
	Required        []string           `json:"required,omitempty"`
	Properties      map[string]*Schema `json:"properties,omitempty"`
	PropertyNames   *Schema            `json:"propertyNames,omitempty"`
	// AdditionalProperties is a *Schema, or false.
	AdditionalProperties any `json:"additionalProperties,omitempty"`
	// These hold a *Schema, or the json.RawMessage of one that the user declared.
	AllOf       []any              `json:"allOf,omitempty"`
	AnyOf       []any              `json:"anyOf,omitempty"`
	Definitions map[string]*Schema `json:"definitions,omitempty"`
}

type typeList []string

func (l typeList) MarshalJSON() ([]byte, error) {
	if len(l) == 1 {
		return json.Marshal(l[0])
	}
	return json.Marshal([]string(l))
}

// Of returns the schema of all values of a JSON type.
func Of(jsonType string) *Schema { return &Schema{Type: typeList{jsonType}} }

// Formatted returns the schema of a JSON type in a format.
func Formatted(jsonType, format string) *Schema {
	return &Schema{Type: typeList{jsonType}, Format: format}
}

func matching(pattern string) *Schema { return &Schema{Type: typeList{"string"}, Pattern: pattern} }

// numberPattern is in registered schemas, where a registry takes any change to it for a breaking one.
const numberPattern = `^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$`

// A Writer makes the schemas of one document.
type Writer struct {
	// Ref returns where the document has a named shape.
	Ref func(name string) string
	// Registered is set for a schema that a registry compares with its successors, and that serializers enforce.
	// Its objects are closed, since a property that is added to an open one makes old messages invalid
	// by the registry's rule. Elsewhere they are open, since a version may gain optional fields.
	Registered bool
}

// Schema returns the schema of s, with doc for its description.
func (w Writer) Schema(s *shape.Shape, doc string) *Schema {
	var choices []any // schemas to which no keyword can be added
	switch form := s.Form(); {
	case s.Kind == shape.Ref:
		ref := &Schema{Ref: w.Ref(s.Name)}
		if !s.Nullable && (doc == "" || w.Registered) {
			// Draft 7 ignores what is beside $ref. With allOf, a new comment would be a new type to a registry.
			ref.Description = doc
			return ref
		}
		choices = []any{ref}
	case s.Schema != nil:
		choices = []any{s.Schema}
	case form.Also != nil:
		also := Of("string")
		for _, text := range form.Also {
			also.Enum = append(also.Enum, text)
		}
		choices, s = []any{w.plain(form), also}, form
	default:
		out := w.plain(form)
		// Which integers a type can have is a guess, and too unsure to refuse a message for.
		if form.Kind == shape.String || !w.Registered || form.Format.Word == shape.AsEnum {
			out.Enum = slices.Clone(form.Enum)
		}
		if out.Description = doc; form.Nullable && out.Type != nil {
			if out.Type = append(out.Type, "null"); out.Enum != nil {
				out.Enum = append(out.Enum, nil)
			}
		}
		return out
	}
	if s.Nullable {
		choices = append(choices, Of("null"))
	}
	if len(choices) == 1 {
		return &Schema{Description: doc, AllOf: choices}
	}
	return &Schema{Description: doc, AnyOf: choices}
}

func (w Writer) plain(s *shape.Shape) *Schema {
	if s.Quoted {
		return quoted(s.Kind)
	}
	switch s.Kind {
	case shape.Any, shape.Custom:
		return &Schema{}
	case shape.Bool:
		return Of("boolean")
	case shape.String, shape.Text:
		return Of("string")
	case shape.Time:
		return Formatted("string", "date-time")
	case shape.Date:
		return Formatted("string", "date")
	case shape.UUID:
		return Formatted("string", "uuid")
	case shape.Decimal:
		return &Schema{Type: typeList{"string"}, Format: "decimal", Pattern: numberPattern}
	case shape.Bytes:
		return &Schema{Type: typeList{"string"}, ContentEncoding: "base64"}
	case shape.Number:
		return Of("number")
	case shape.BigInt:
		return Of("integer")
	case "float32":
		return Formatted("number", "float")
	case "float64":
		return Formatted("number", "double")
	case shape.List:
		return &Schema{Type: typeList{"array"}, Items: w.Schema(s.Elem, "")}
	case shape.Array:
		return &Schema{Type: typeList{"array"}, Items: w.Schema(s.Elem, ""), MinItems: &s.Len, MaxItems: &s.Len}
	case shape.Map:
		out := &Schema{Type: typeList{"object"}, AdditionalProperties: w.Schema(s.Elem, "")}
		if s.Key != shape.String && s.Key != shape.Text {
			out.PropertyNames = quoted(s.Key)
		}
		return out
	case shape.Object:
		out := &Schema{Type: typeList{"object"}, Properties: map[string]*Schema{}}
		for _, f := range s.Fields {
			if out.Properties[f.Name] = w.Schema(f.Type, f.Doc); !f.Optional {
				out.Required = append(out.Required, f.Name)
			}
		}
		if w.Registered {
			out.AdditionalProperties = false
		}
		return out
	}
	return integer(s.Kind)
}

// integer gives 64-bit kinds no bounds of that size, which tools that read numbers as floats would round.
func integer(kind shape.Kind) *Schema {
	unsigned, bits := strings.HasPrefix(string(kind), "u"), kind.Bits()
	out := Formatted("integer", string(kind))
	number := func(n int64) json.Number { return json.Number(strconv.FormatInt(n, 10)) }
	switch {
	case unsigned && bits == 64:
		out.Minimum = "0"
	case unsigned:
		out.Minimum, out.Maximum = "0", number(1<<bits-1)
	case bits < 64:
		out.Minimum, out.Maximum = number(math.MinInt64>>(64-bits)), number(math.MaxInt64>>(64-bits))
	}
	return out
}

// quoted describes a value that is written inside a string.
func quoted(kind shape.Kind) *Schema {
	switch {
	case kind == shape.Bool:
		return matching(`^(true|false)$`)
	case kind == shape.String:
		return matching(`^".*"$`)
	case strings.HasPrefix(string(kind), "int"):
		return matching(`^-?[0-9]+$`)
	case strings.HasPrefix(string(kind), "uint"):
		return matching(`^[0-9]+$`)
	}
	return matching(numberPattern)
}

package asyncapi

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/shape"
)

// A schema is a JSON Schema, draft 7. Objects are open, since a version may gain optional fields.
type schema struct {
	Ref                  string             `json:"$ref,omitempty"`
	Description          string             `json:"description,omitempty"`
	Type                 typeList           `json:"type,omitempty"`
	Format               string             `json:"format,omitempty"`
	Const                string             `json:"const,omitempty"`
	Pattern              string             `json:"pattern,omitempty"`
	ContentEncoding      string             `json:"contentEncoding,omitempty"`
	Minimum              json.Number        `json:"minimum,omitempty"`
	Maximum              json.Number        `json:"maximum,omitempty"`
	Items                *schema            `json:"items,omitempty"`
	MinItems             *int64             `json:"minItems,omitempty"`
	MaxItems             *int64             `json:"maxItems,omitempty"`
	Required             []string           `json:"required,omitempty"`
	Properties           map[string]*schema `json:"properties,omitempty"`
	PropertyNames        *schema            `json:"propertyNames,omitempty"`
	AdditionalProperties *schema            `json:"additionalProperties,omitempty"`
	// These hold a *schema, or the json.RawMessage of one that the user declared.
	AllOf []any `json:"allOf,omitempty"`
	AnyOf []any `json:"anyOf,omitempty"`
}

type typeList []string

func (l typeList) MarshalJSON() ([]byte, error) {
	if len(l) == 1 {
		return json.Marshal(l[0])
	}
	return json.Marshal([]string(l))
}

func of(jsonType string) *schema { return &schema{Type: typeList{jsonType}} }

func formatted(jsonType, format string) *schema {
	return &schema{Type: typeList{jsonType}, Format: format}
}

func matching(pattern string) *schema { return &schema{Type: typeList{"string"}, Pattern: pattern} }

func schemaOf(s *shape.Shape, doc string) *schema {
	var whole any // a schema to which no keyword can be added
	switch {
	case s.Kind == shape.Ref:
		ref := &schema{Ref: "#/components/schemas/" + s.Name}
		if !s.Nullable && doc == "" {
			return ref
		}
		whole = ref
	case s.Schema != nil:
		whole = s.Schema
	default:
		out := plain(s)
		if out.Description = doc; s.Nullable && out.Type != nil {
			out.Type = append(out.Type, "null")
		}
		return out
	}
	if s.Nullable {
		return &schema{Description: doc, AnyOf: []any{whole, of("null")}}
	}
	return &schema{Description: doc, AllOf: []any{whole}}
}

func plain(s *shape.Shape) *schema {
	if s.Quoted {
		return quoted(s.Kind)
	}
	switch s.Kind {
	case shape.Any, shape.Custom:
		return &schema{}
	case shape.Bool:
		return of("boolean")
	case shape.String, shape.Text:
		return of("string")
	case shape.Time:
		return formatted("string", "date-time")
	case shape.UUID:
		return formatted("string", "uuid")
	case shape.Bytes:
		return &schema{Type: typeList{"string"}, ContentEncoding: "base64"}
	case shape.Number:
		return of("number")
	case shape.BigInt:
		return of("integer")
	case "float32":
		return formatted("number", "float")
	case "float64":
		return formatted("number", "double")
	case shape.List:
		return &schema{Type: typeList{"array"}, Items: schemaOf(s.Elem, "")}
	case shape.Array:
		return &schema{Type: typeList{"array"}, Items: schemaOf(s.Elem, ""), MinItems: &s.Len, MaxItems: &s.Len}
	case shape.Map:
		out := &schema{Type: typeList{"object"}, AdditionalProperties: schemaOf(s.Elem, "")}
		if s.Key != shape.String && s.Key != shape.Text {
			out.PropertyNames = quoted(s.Key)
		}
		return out
	case shape.Object:
		out := &schema{Type: typeList{"object"}, Properties: map[string]*schema{}}
		for _, f := range s.Fields {
			if out.Properties[f.Name] = schemaOf(f.Type, f.Doc); !f.Optional {
				out.Required = append(out.Required, f.Name)
			}
		}
		return out
	}
	return integer(s.Kind)
}

// integer gives 64-bit kinds no bounds of that size, which tools that read numbers as floats would round.
func integer(kind shape.Kind) *schema {
	name, unsigned := strings.CutPrefix(string(kind), "u")
	bits, _ := strconv.Atoi(strings.TrimPrefix(name, "int")) // every other kind is handled by the caller
	out := formatted("integer", string(kind))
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
func quoted(kind shape.Kind) *schema {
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
	return matching(`^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$`)
}

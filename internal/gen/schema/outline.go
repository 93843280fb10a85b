package schema

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/twmb/avro"

	"github.com/postroom/postroom/internal/gen/shape"
)

// An outline is the JSON form that a schema of either language gives a value. It may contain itself.
type outline struct {
	// kind is Any where the schema is too free to say.
	kind shape.Kind
	// name is the type in the schema's own words, such as "decimal(12,2)" or "record Line".
	name string
	// record is the full name of an Avro record, or a JSON Schema's title.
	record  string
	symbols []string
	elem    *member
	members []member
	// open is set if an Object may have other members.
	open bool
}

// A member is a field of an Object, or the element of a List or Map.
type member struct {
	*outline
	key                string
	nullable, required bool
	// odd is set if a missing member is read as something other than Go's zero value.
	odd bool
}

// avroOptions allows any names in another team's schema, as the codec does. Ours must suit every reader.
func avroOptions(theirs bool) []avro.SchemaOpt {
	if theirs {
		return []avro.SchemaOpt{avro.WithLaxNames(nil)}
	}
	return nil
}

func parseAvro(text string, theirs bool) (*outline, error) {
	parsed, err := avro.Parse(text, avroOptions(theirs)...)
	if err != nil {
		return nil, err
	}
	root := parsed.Root()
	return avroOutliner{}.use(root, "").outline, nil
}

// An avroOutliner holds the named types so far, by their full names.
type avroOutliner map[string]*outline

var avroKinds = map[string]shape.Kind{
	"boolean": shape.Bool, "int": "int32", "long": "int64", "float": "float32", "double": "float64", "string": shape.String, "bytes": shape.Bytes, "null": shape.Any,
	"enum": shape.String, "fixed": shape.Bytes, "record": shape.Object, "error": shape.Object, "array": shape.List, "map": shape.Map, "union": shape.Object,
}

var logicalKinds = map[string]shape.Kind{
	shape.AsDecimal: shape.Decimal, shape.AsDate: shape.Date, shape.AsUUID: shape.UUID, shape.AsMillis: shape.Time, shape.AsMicros: shape.Time, shape.AsNanos: shape.Time,
}

func fullName(space, name string) string {
	if space == "" || strings.Contains(name, ".") {
		return name
	}
	return space + "." + name
}

func (named avroOutliner) use(n *avro.SchemaNode, space string) member {
	if n.Branches != nil {
		return named.union(n, space)
	}
	o := &outline{kind: avroKinds[n.Type], name: n.Type, symbols: n.Symbols}
	if o.kind == "" {
		return member{outline: cmp.Or(named[fullName(space, n.Type)], named[n.Type], &outline{kind: shape.Any})}
	}
	if slices.Contains([]string{"record", "error", "enum", "fixed"}, n.Type) {
		o.record = fullName(n.Namespace, n.Name)
		var name string
		space, name = split(o.record)
		named[o.record], o.name = o, n.Type+" "+name
	}
	if kind := logicalKinds[n.LogicalType]; kind != "" && n.OkLogicalType() {
		if o.kind, o.name = kind, n.LogicalType; kind == shape.Decimal {
			o.name = fmt.Sprintf("decimal(%d,%d)", n.Precision, n.Scale)
		}
	}
	switch o.kind {
	case shape.List:
		o.elem = new(named.use(n.Items, space))
	case shape.Map:
		o.elem = new(named.use(n.Values, space))
	case shape.Object:
		for _, f := range n.Fields {
			m := named.use(&f.Type, space)
			m.key, m.required, m.odd = f.Name, !f.HasDefault, !isEmpty(f.Default)
			o.members = append(o.members, m)
		}
	}
	return member{outline: o}
}

func isEmpty(value any) bool {
	v := reflect.ValueOf(value)
	return value == nil || v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

// union gives a union of several types as an object with a member for each.
func (named avroOutliner) union(n *avro.SchemaNode, space string) member {
	u := member{outline: &outline{kind: shape.Object, name: "union"}}
	for _, branch := range n.Branches {
		if branch.Type == "null" {
			u.nullable = true
			continue
		}
		m := named.use(&branch, space)
		m.key = cmp.Or(m.record, branch.Type)
		u.members = append(u.members, m)
	}
	if len(u.members) == 1 {
		u.outline = u.members[0].outline
	}
	return u
}

// schemaURL stands for the file in the library's errors.
const schemaURL = "file:///schema.json"

func parseJSONSchema(text string) (*outline, error) {
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	c.DefaultDraft(jsonschema.Draft7)
	c.UseLoader(jsonschema.SchemeURLLoader{}) // reads no file and no network
	c.AssertFormat()
	if err := c.AddResource(schemaURL, doc); err != nil {
		return nil, err
	}
	compiled, err := c.Compile(schemaURL)
	if err != nil {
		return nil, err
	}
	root := jsonOutliner{}.use(compiled).outline
	root.record = compiled.Title
	return root, nil
}

// A jsonOutliner holds what it has seen, which ends the walk of a schema that contains itself.
type jsonOutliner map[*jsonschema.Schema]member

var jsonKinds = map[string]shape.Kind{
	"boolean": shape.Bool, "integer": shape.BigInt, "number": shape.Number, "string": shape.String, "array": shape.List, "object": shape.Object,
}

// partsOf adds the schemas that all hold wherever s does, unless the value is null.
func partsOf(parts []*jsonschema.Schema, s *jsonschema.Schema) (_ []*jsonschema.Schema, nullable bool) {
	if s == nil || slices.Contains(parts, s) {
		return parts, false
	}
	parts = append(parts, s)
	inner := append([]*jsonschema.Schema{s.Ref}, s.AllOf...)
	for _, choices := range [][]*jsonschema.Schema{s.AnyOf, s.OneOf} {
		others := slices.DeleteFunc(slices.Clone(choices), func(c *jsonschema.Schema) bool {
			return c.Types != nil && slices.Equal(c.Types.ToStrings(), []string{"null"})
		})
		if nullable = nullable || len(others) < len(choices); len(others) == 1 {
			inner = append(inner, others[0])
		}
	}
	for _, part := range inner {
		var null bool
		parts, null = partsOf(parts, part)
		nullable = nullable || null
	}
	return parts, nullable
}

func (seen jsonOutliner) use(s *jsonschema.Schema) member {
	if m, ok := seen[s]; ok {
		return m
	}
	parts, nullable := partsOf(nil, s)
	o := &outline{kind: shape.Any, name: "any", open: true}
	properties, required := map[string]*jsonschema.Schema{}, []string{}
	var items, values *jsonschema.Schema
	for _, part := range parts {
		if part.Types != nil {
			all := part.Types.ToStrings()
			types := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == "null" })
			if nullable = nullable || len(types) < len(all); len(types) == 1 {
				o.kind, o.name = jsonKinds[types[0]], types[0]
			}
		}
		if part.Enum != nil {
			o.symbols = []string{}
			for _, value := range part.Enum.Values {
				if value != nil {
					o.symbols = append(o.symbols, fmt.Sprint(value))
				}
			}
		}
		maps.Copy(properties, part.Properties)
		required = append(required, part.Required...)
		item, _ := part.Items.(*jsonschema.Schema)
		value, _ := part.AdditionalProperties.(*jsonschema.Schema)
		items, values = cmp.Or(items, item, part.Items2020), cmp.Or(values, value)
		o.open = o.open && (part.AdditionalProperties != any(false) || len(part.PatternProperties) > 0)
	}
	for _, part := range parts {
		if o.name == "string" && part.Format != nil {
			o.name = "string in the format " + part.Format.Name
			o.kind = cmp.Or(map[string]shape.Kind{"date-time": shape.Time, "date": shape.Date, "uuid": shape.UUID}[part.Format.Name], o.kind)
		}
	}
	if o.kind == shape.Any && len(properties) > 0 {
		o.kind, o.name = shape.Object, "object" // authors often leave the type out
	}
	if o.kind == shape.Object && len(properties) == 0 && values != nil {
		o.kind, items = shape.Map, values
	}
	seen[s] = member{outline: o, nullable: nullable}
	if o.kind == shape.List || o.kind == shape.Map {
		o.elem = new(seen.use(items))
	}
	// The required ones come first and in their order, which is that of a key's fields.
	for _, key := range append(slices.Clone(required), slices.Sorted(maps.Keys(properties))...) {
		if !slices.ContainsFunc(o.members, func(m member) bool { return m.key == key }) {
			m := seen.use(properties[key])
			m.key, m.required = key, slices.Contains(required, key)
			o.members = append(o.members, m)
		}
	}
	return seen[s]
}

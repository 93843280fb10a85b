// Package jsonform checks JSON against a JSON Schema that may be anyone's.
package jsonform

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
	"github.com/postroom/postroom/outbox"
)

// The compiler takes time with the square of a schema's parts, and keeps the whole path of each.
const (
	maxParts     = 10_000
	maxPathBytes = 8 << 20
)

// base is where a schema without an $id is taken to be. Nothing is ever fetched from it.
const base = "registry:///"

// A Schema is safe for concurrent use.
type Schema struct {
	doc any
	// compiled is nil if the schema cannot check anything, and fault then says why.
	compiled *jsonschema.Schema
	fault    error
	patterns patterns
}

// A Reference is a schema that another one names in a $ref.
type Reference struct{ Name, Text string }

// Parse reads a schema. A $ref leads only to refs, and never to a file or a URL.
func Parse(text string, refs []Reference) (*Schema, error) {
	doc, err := jsontext.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	s := &Schema{doc: doc}
	s.compiled, s.fault = s.compile(refs)
	return s, nil
}

func (s *Schema) compile(refs []Reference) (*jsonschema.Schema, error) {
	var size extent
	known := references{}
	size.add(s.doc, 0)
	for _, ref := range refs {
		doc, err := jsontext.Parse([]byte(ref.Text))
		if err != nil {
			return nil, fmt.Errorf("its reference %s: %w", ref.Name, err)
		}
		known[ref.Name] = doc
		size.add(doc, len(ref.Name))
	}
	if size.parts > maxParts || size.pathBytes > maxPathBytes {
		return nil, fmt.Errorf("it has more than %d parts, or very long names", maxParts)
	}
	c := jsonschema.NewCompiler()
	c.DefaultDraft(jsonschema.Draft7) // as the registry assumes
	c.UseLoader(known)
	c.UseRegexpEngine(s.patterns.compile)
	if err := c.AddResource(base+"schema", s.doc); err != nil {
		return nil, err
	}
	compiled, err := c.Compile(base + "schema")
	if err != nil {
		return nil, err
	}
	ignoreFormats(compiled, map[*jsonschema.Schema]bool{})
	return compiled, nil
}

type extent struct{ parts, pathBytes int }

func (e *extent) add(v any, path int) {
	switch v := v.(type) {
	case bool:
		e.parts, e.pathBytes = e.parts+1, e.pathBytes+path
	case []any:
		for _, item := range v {
			e.add(item, path+1)
		}
	case map[string]any:
		id, _ := v["$id"].(string)
		draft4ID, _ := v["id"].(string)
		path += len(id) + len(draft4ID)
		e.parts, e.pathBytes = e.parts+1, e.pathBytes+path
		for name, member := range v {
			e.add(member, path+len(name)+1)
		}
	}
}

// references is the compiler's only source of other schemas.
type references map[string]any

// Load is given a name after it was resolved against an $id, so it takes the longest one that the URL ends with.
func (r references) Load(location string) (doc any, err error) {
	if plain, err := url.PathUnescape(location); err == nil {
		location = plain
	}
	longest := -1
	for name, candidate := range r {
		name = strings.TrimSuffix(strings.TrimLeft(name, "./"), "#")
		if (location == name || strings.HasSuffix(location, "/"+name)) && len(name) > longest {
			doc, longest = candidate, len(name)
		}
	}
	if longest < 0 {
		return nil, errors.New("it is not among the schema's references in the registry, and is never fetched")
	}
	return doc, nil
}

// ignoreFormats leaves "format" a note, as it is for Confluent's Python client and from draft 2019-09 on.
func ignoreFormats(s *jsonschema.Schema, seen map[*jsonschema.Schema]bool) {
	if s == nil || seen[s] {
		return
	}
	seen[s], s.Format = true, nil
	inner := append(inPlace(s), s.PropertyNames)
	inner = append(append(inner, forEveryMember(s)...), forEveryItem(s)...)
	inner = append(inner, byPosition(s)...)
	for _, property := range s.Properties {
		inner = append(inner, property)
	}
	for _, sub := range inner {
		ignoreFormats(sub, seen)
	}
}

// Fault says why the schema can check nothing, or is nil.
func (s *Schema) Fault() error { return s.fault }

// Weight is what the schema's patterns add to its size.
func (s *Schema) Weight() int { return s.patterns.size }

func (s *Schema) keyword(name string) any {
	members, _ := s.doc.(map[string]any)
	return members[name]
}

// Name is the schema's title.
func (s *Schema) Name() string {
	title, _ := s.keyword("title").(string)
	return title
}

// Shape is equal for two schemas that differ only in layout.
func (s *Schema) Shape() string {
	b, _ := json.Marshal(s.doc) // it came from JSON
	return string(b)
}

// ToJSON returns data if it is JSON, whether or not it fits the schema.
func (s *Schema) ToJSON(data []byte) ([]byte, error) {
	_, err := jsontext.Parse(data)
	return data, err
}

// FromJSON returns text without its layout, if it fits the schema.
func (s *Schema) FromJSON(text []byte) ([]byte, error) {
	if err := s.Check(text); err != nil {
		return nil, err
	}
	var b bytes.Buffer
	err := json.Compact(&b, text)
	return b.Bytes(), err
}

// Key encodes a key, whose parts go to the required properties in order.
func (s *Schema) Key(parts []outbox.KeyPart) ([]byte, error) {
	var names []string
	required, _ := s.keyword("required").([]any)
	for _, name := range required {
		names = append(names, fmt.Sprint(name))
	}
	text, err := jsontext.Key(names, parts)
	if err != nil {
		return nil, err
	}
	return text, s.Check(text)
}

// Check says where data breaks the schema, without quoting data.
func (s *Schema) Check(data []byte) error {
	v, err := jsontext.Parse(data)
	if err != nil {
		return err
	}
	if s.fault != nil {
		return fmt.Errorf("its schema cannot be used: %w", s.fault)
	}
	if err := afford(s.compiled, v, len(data)); err != nil {
		return err
	}
	broken, ok := errors.AsType[*jsonschema.ValidationError](s.compiled.Validate(v))
	if !ok {
		return nil
	}
	// Beneath a keyword such as anyOf, no one cause is to blame.
	for len(broken.Causes) > 0 && isWrapper(broken.ErrorKind) {
		broken = broken.Causes[0]
	}
	_, where, _ := strings.Cut(broken.SchemaURL, "#")
	if e, ok := broken.ErrorKind.(*kind.Required); ok {
		return fmt.Errorf("it lacks %q, which its schema requires at #%s", e.Missing, where)
	}
	return fmt.Errorf("it breaks its schema at #%s", strings.Join(append([]string{where}, broken.ErrorKind.KeywordPath()...), "/"))
}

func isWrapper(k jsonschema.ErrorKind) bool {
	switch k.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		return true
	}
	return false
}

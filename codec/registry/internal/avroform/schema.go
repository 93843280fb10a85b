// Package avroform converts between Avro's binary encoding and the JSON form that encoding/json gives an event.
//
// The Avro library parses schemas and writes values. Reading is one pass of this package, for three reasons.
// The library bounds each array but not the whole value, so nested arrays can exhaust memory. It refuses a writer's
// schema for an enum symbol or a branch that the payload does not use, which other consumers read.
// And it does not convert between units of time.
package avroform

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
)

// maxName bounds a name or namespace, which is repeated in each type that is declared under it.
const maxName = 512

// A Schema is safe for concurrent use.
type Schema struct {
	root *node
	// encoder has the defaults, which root lacks unless the schema is the program's own.
	encoder func() (*avro.Schema, error)
}

// A node is a type. A named type is one node wherever it is used, so nodes may form cycles.
type node struct {
	kind    string // such as atype.Record
	logical string
	name    string // a named type's full name
	aliases []string

	fields  []*field
	byName  map[string]int
	byAlias map[string]int

	element  *node // of an array or a map
	branches []*node

	symbols       []string
	hasSymbol     map[string]bool
	defaultSymbol string

	size, precision, scale int
}

type field struct {
	name string
	*node
	// fallback returns the default's JSON form. It is nil if there is no default.
	fallback func() ([]byte, error)
}

// Parse reads the program's own schema.
func Parse(text string) (*Schema, error) {
	parsed, err := parse([]string{text})
	if err != nil {
		return nil, err
	}
	return &Schema{link(parsed.Root()), func() (*avro.Schema, error) { return parsed, nil }}, nil
}

// ParseWriters reads a schema from the registry. texts ends with it, and each one follows those that it refers to.
//
// Reading needs none of a writer's defaults, so it leaves them out: registries hold many that do not fit their types,
// and the library takes exponential time over records whose defaults are records. Writing keeps the simple ones if they fit.
func ParseWriters(texts []string) (*Schema, error) {
	bare, err := parseKeeping(texts, func(map[string]any) bool { return false })
	if err != nil {
		return nil, err
	}
	return &Schema{link(bare.Root()), sync.OnceValues(func() (*avro.Schema, error) {
		if fuller, err := parseKeeping(texts, hasSimpleDefault); err == nil {
			return fuller, nil
		}
		return bare, nil
	})}, nil
}

func hasSimpleDefault(field map[string]any) bool {
	switch value := field["default"].(type) {
	case string:
		return len(value) <= maxName
	case []any:
		return len(value) == 0
	case map[string]any:
		declared, _ := field["type"].(map[string]any)
		return len(value) == 0 && declared["type"] == atype.Map
	}
	return true
}

func parseKeeping(texts []string, keepDefault func(field map[string]any) bool) (*avro.Schema, error) {
	pruned, declared := make([]string, len(texts)), declarations{}
	for i, text := range texts {
		doc, err := jsontext.Parse([]byte(text))
		if err != nil {
			return nil, err
		}
		if err := prune(doc, keepDefault); err != nil {
			return nil, err
		}
		if doc, _, err = declared.once(doc, ""); err != nil {
			return nil, err
		}
		b, err := json.Marshal(doc)
		if err != nil {
			return nil, err
		}
		pruned[i] = string(b)
	}
	return parse(pruned)
}

// Java's tools let through names that the specification does not, such as a namespace with a hyphen.
var laxNames = avro.WithLaxNames(nil)

func parse(texts []string) (last *avro.Schema, err error) {
	var known avro.SchemaCache
	for _, text := range texts {
		if last, err = known.Parse(text, laxNames); err != nil {
			return nil, err
		}
	}
	return last, nil
}

// prune drops defaults, and refuses long names.
func prune(doc any, keepDefault func(map[string]any) bool) error {
	var inner []any
	switch doc := doc.(type) {
	case []any:
		inner = doc
	case map[string]any:
		for _, key := range []string{"name", "namespace"} {
			if name, _ := doc[key].(string); len(name) > maxName {
				return fmt.Errorf("it has a %s of more than %d bytes", key, maxName)
			}
		}
		if doc["type"] != atype.Enum && !keepDefault(doc) {
			delete(doc, "default")
		}
		inner = []any{doc["type"], doc["fields"], doc["items"], doc["values"]}
	}
	for _, v := range inner {
		if err := prune(v, keepDefault); err != nil {
			return err
		}
	}
	return nil
}

// A linker turns the library's tree, which refers to types by name, into nodes.
type linker struct {
	definitions map[string]*avro.SchemaNode
	named       map[string]*node
}

func link(root *avro.SchemaNode) *node {
	l := linker{map[string]*avro.SchemaNode{}, map[string]*node{}}
	l.collect(root)
	return l.node(root, "")
}

func isNamed(kind string) bool {
	return kind == atype.Record || kind == atype.Error || kind == atype.Enum || kind == atype.Fixed
}

func qualify(namespace, name string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func splitName(full string) (namespace, short string) {
	i := strings.LastIndexByte(full, '.')
	return full[:max(i, 0)], full[i+1:]
}

func (l *linker) collect(s *avro.SchemaNode) {
	if s == nil {
		return
	}
	if isNamed(s.Type) {
		l.definitions[qualify(s.Namespace, s.Name)] = s
	}
	for i := range s.Fields {
		l.collect(&s.Fields[i].Type)
	}
	for i := range s.Branches {
		l.collect(&s.Branches[i])
	}
	l.collect(s.Items)
	l.collect(s.Values)
}

var unnamedKinds = []string{
	atype.Null, atype.Boolean, atype.Int, atype.Long, atype.Float, atype.Double, atype.Bytes, atype.String, atype.Array, atype.Map,
}

func (l *linker) node(s *avro.SchemaNode, namespace string) *node {
	if !isNamed(s.Type) && s.Branches == nil && !slices.Contains(unnamedKinds, s.Type) {
		for _, name := range []string{qualify(namespace, s.Type), s.Type} {
			if definition := l.definitions[name]; definition != nil {
				s = definition
				break
			}
		}
	}
	n := &node{kind: s.Type, size: s.Size}
	if s.OkLogicalType() {
		n.logical, n.precision, n.scale = s.LogicalType, s.Precision, s.Scale
	}
	if isNamed(s.Type) {
		n.name, n.aliases = qualify(s.Namespace, s.Name), s.Aliases
		if known := l.named[n.name]; known != nil {
			return known
		}
		l.named[n.name] = n
		namespace, _ = splitName(n.name)
	}
	switch s.Type {
	case atype.Record, atype.Error:
		l.record(n, s, namespace)
	case atype.Enum:
		n.symbols, n.defaultSymbol, n.hasSymbol = s.Symbols, s.EnumDefault, map[string]bool{}
		for _, symbol := range s.Symbols {
			n.hasSymbol[symbol] = true
		}
	case atype.Array:
		n.element = l.node(s.Items, namespace)
	case atype.Map:
		n.element = l.node(s.Values, namespace)
	case atype.Union:
		for i := range s.Branches {
			n.branches = append(n.branches, l.node(&s.Branches[i], namespace))
		}
	}
	return n
}

func (l *linker) record(n *node, s *avro.SchemaNode, namespace string) {
	n.kind, n.byName, n.byAlias = atype.Record, map[string]int{}, map[string]int{}
	for i := range s.Fields {
		declared := &s.Fields[i]
		f := &field{name: declared.Name, node: l.node(&declared.Type, namespace)}
		if declared.HasDefault {
			f.fallback = sync.OnceValues(func() ([]byte, error) { return defaultOf(declared, f.node) })
		}
		n.fields, n.byName[f.name] = append(n.fields, f), i
		for _, alias := range declared.Aliases {
			n.byAlias[alias] = i
		}
	}
}

// defaultOf has the library write a record that lacks the field, and reads the field back.
func defaultOf(f *avro.SchemaField, n *node) ([]byte, error) {
	holder, err := (&avro.SchemaNode{Type: atype.Record, Name: "postroom.DefaultHolder", Fields: []avro.SchemaField{*f}}).Schema(laxNames)
	if err != nil {
		return nil, err
	}
	data, err := holder.Encode(map[string]any{})
	if err != nil {
		return nil, err
	}
	return read(data, n, n, true)
}

// label is a type's name in errors, and as a union's branch.
func (n *node) label() string {
	if n.name != "" {
		return n.name
	}
	return n.kind
}

// sole returns the type of a union that has only one, with or without null, or else nil.
func (n *node) sole() *node {
	if len(n.branches) == 1 {
		return n.branches[0]
	}
	if len(n.branches) == 2 {
		for i, b := range n.branches {
			if b.kind == atype.Null {
				return n.branches[1-i]
			}
		}
	}
	return nil
}

// payload is the top-level type, less any null beside it.
func (s *Schema) payload() *node {
	if n := s.root.sole(); n != nil {
		return n
	}
	return s.root
}

// Name is the full name of the top-level type, if it has one.
func (s *Schema) Name() string { return s.payload().name }

// IsUnion reports whether the top-level type is a union, other than of one type.
func (s *Schema) IsUnion() bool { return s.payload().kind == atype.Union }

// Scalar is "string" or "bytes" if the top-level type is that, and otherwise empty.
func (s *Schema) Scalar() string {
	if n := s.payload(); n.logical == "" && (n.kind == atype.String || n.kind == atype.Bytes) {
		return n.kind
	}
	return ""
}

// Shape is equal for two schemas that write the same bytes with the same meaning.
func (s *Schema) Shape() string { return string(s.root.appendShape(nil, map[*node]bool{})) }

func (n *node) appendShape(b []byte, seen map[*node]bool) []byte {
	if seen[n] {
		return fmt.Appendf(b, "%q", n.name)
	}
	seen[n] = true
	b = fmt.Appendf(b, "(%s %q %s %d %d %d %q", n.kind, n.name, n.logical, n.size, n.precision, n.scale, n.symbols)
	for _, f := range n.fields {
		b = f.appendShape(fmt.Appendf(b, "%q", f.name), seen)
	}
	for _, branch := range n.branches {
		b = branch.appendShape(b, seen)
	}
	if n.element != nil {
		b = n.element.appendShape(b, seen)
	}
	return append(b, ')')
}

// A fieldError says where in a value something is wrong. It names fields, and never a map's keys.
type fieldError struct {
	path []string // innermost first
	err  error
}

func inField(name string, err error) error {
	e, ok := err.(*fieldError) //nolint:errorlint // it is never wrapped within this package
	if !ok {
		e = &fieldError{err: err}
	}
	e.path = append(e.path, name)
	return e
}

func (e *fieldError) Error() string {
	const shown = 8
	path := slices.Clone(e.path[:min(len(e.path), shown)])
	slices.Reverse(path)
	return fmt.Sprintf("field %q: %v", strings.Join(path, "."), e.err)
}

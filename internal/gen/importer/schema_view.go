package importer

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/importer/document"
)

type node = document.Node

// A view is all the JSON Schemas that one value must fit: some that were given, and what their $ref and allOf lead to.
type view struct {
	given []*node
	// schemas are those whose keywords count, outermost first.
	schemas []*node
	// all also has the references whose other keywords only describe. targets are where references led.
	all, targets []*node
	seen         map[*node]bool
	// never is set if one is false, and broken if a problem was reported.
	never, broken bool
}

func (r *schemaReader) view(given ...*node) *view {
	v := &view{given: given, seen: map[*node]bool{}}
	for _, n := range given {
		r.include(v, n)
	}
	return v
}

// with returns the view of v and one more schema.
func (r *schemaReader) with(v *view, n *node) *view {
	return r.view(append([]*node{n}, v.given...)...)
}

func (r *schemaReader) include(v *view, n *node) {
	if v.seen[n] {
		return
	}
	v.seen[n] = true
	switch {
	case !r.step(n):
		v.broken = true
		return
	case n.Is(document.Bool) || n.Is(document.Null): // YAML's "field:" with nothing after it
		v.never = v.never || n.IsFalse()
		return
	case !n.Is(document.Map):
		r.problems.Errorf(n.Pos, "this is not a schema; write an object, such as {\"type\": \"string\"}")
		v.broken = true
		return
	}
	v.all = append(v.all, n)
	isRef := document.IsRef(n)
	counts := !isRef || refHasSiblings(n)
	if counts && n.Get("schemaFormat").Is(document.String) && n.Get("schema") != nil {
		if format := n.Get("schemaFormat"); formatOf(format.Text) != jsonSchemaFormat {
			r.problems.Errorf(format.Pos, "a JSON Schema cannot hold a schema of the format %q", format.Text)
			v.broken = true
			return
		}
		r.include(v, n.Get("schema"))
	} else if counts {
		v.schemas = append(v.schemas, n)
		v.broken = !r.wellFormed(n) || v.broken
	}
	if isRef && r.files.Follow(n) == nil {
		v.broken = true
	} else if isRef {
		v.targets = append(v.targets, r.files.Target(n))
		r.include(v, r.files.Target(n))
	}
	for _, part := range n.Get("allOf").Elements() {
		if counts {
			r.include(v, part)
		}
	}
}

// refHasSiblings reports whether the keywords beside a $ref count. Up to draft 7, which AsyncAPI builds on, they do not.
func refHasSiblings(n *node) bool {
	for ; n != nil; n = n.Parent {
		if draft := n.Get("$schema").Scalar(); draft != "" {
			return !strings.Contains(draft, "draft-0")
		}
		if n.Parent == nil && n.Get("asyncapi") != nil {
			return false
		}
	}
	return true
}

// wellFormed reports the keywords that would be misread.
func (r *schemaReader) wellFormed(n *node) bool {
	before := r.problems.Errors()
	for key, value := range n.Members() {
		switch key {
		case "allOf", "oneOf", "anyOf", "enum", "prefixItems":
			if len(value.Elements()) == 0 {
				r.problems.Errorf(value.Pos, "%s must be a list that is not empty", key)
			}
		case "required":
			if value.Is(document.String) || value.Is(document.Map) { // draft 3 has a boolean
				r.problems.Errorf(value.Pos, "required must be a list of names")
			}
		case "properties", "patternProperties":
			if !value.Is(document.Map) && !value.Is(document.Null) {
				r.problems.Errorf(value.Pos, "%s must be an object with a schema for each name", key)
			}
		case "$ref":
			if !value.Is(document.String) {
				r.problems.Errorf(value.Pos, "$ref must be a string; in YAML, put quotes around one that starts with #")
			}
		case "type":
			for _, name := range oneOrMany(value) {
				if kindNamed(name) == 0 {
					r.problems.Errorf(name.Pos, "%q is not a type of JSON Schema%s", name.Text, diag.Hint(clip(name.Text), kindNames))
				}
			}
		}
	}
	return r.problems.Errors() == before
}

func oneOrMany(n *node) []*node {
	if n == nil || n.Is(document.List) {
		return n.Elements()
	}
	return []*node{n}
}

// first returns the outermost schema's value for one of the keywords.
func (v *view) first(keywords ...string) *node { return firstOf(v.schemas, keywords...) }

func firstOf(nodes []*node, keys ...string) *node {
	for _, n := range nodes {
		for _, key := range keys {
			if value := n.Get(key); value != nil {
				return value
			}
		}
	}
	return nil
}

// every returns all the schemas' values for a keyword.
func (v *view) every(keyword string) []*node {
	var values []*node
	for _, n := range v.schemas {
		if value := n.Get(keyword); value != nil {
			values = append(values, value)
		}
	}
	return values
}

// property returns the schemas of one member.
func (v *view) property(name string) []*node {
	var schemas []*node
	for _, properties := range v.every("properties") {
		if n := properties.Get(name); n != nil {
			schemas = append(schemas, n)
		}
	}
	return schemas
}

// A nameSet keeps names in the order in which they first came.
type nameSet struct {
	list []string
	has  map[string]bool
}

func (s *nameSet) add(names ...string) {
	if s.has == nil {
		s.has = map[string]bool{}
	}
	for _, name := range names {
		if !s.has[name] {
			s.has[name], s.list = true, append(s.list, name)
		}
	}
}

// properties returns the members' names, with those of a base schema first.
func (v *view) properties() (names nameSet) {
	schemas := slices.Clone(v.schemas)
	slices.SortStableFunc(schemas, func(a, b *node) int { return extends(a) - extends(b) })
	for _, n := range schemas {
		if properties := n.Get("properties"); properties != nil {
			names.add(properties.Keys...)
		}
	}
	return names
}

func extends(n *node) int {
	if n.Get("allOf") != nil || document.IsRef(n) {
		return 1
	}
	return 0
}

func (v *view) required() (names nameSet) {
	for _, list := range v.every("required") {
		for _, name := range list.Elements() {
			names.add(name.Text)
		}
	}
	return names
}

// values returns what enum and const allow. limited is false if there is neither.
func (v *view) values() (values []*node, limited bool) {
	for _, n := range v.schemas {
		for _, list := range [][]*node{n.Get("enum").Elements(), constOf(n)} {
			if list == nil {
				continue
			}
			if !limited {
				values, limited = slices.Clone(list), true
			}
			allowed := map[string]bool{}
			for _, value := range list {
				allowed[string(value.JSON())] = true
			}
			values = slices.DeleteFunc(values, func(value *node) bool { return !allowed[string(value.JSON())] })
		}
	}
	return values, limited
}

func constOf(n *node) []*node {
	if c := n.Get("const"); c != nil {
		return []*node{c}
	}
	return nil
}

// scalars returns the texts of the values that v allows, or nil if it allows more than a list of strings, numbers and booleans.
func (v *view) scalars() []string {
	values, _ := v.values()
	var texts []string
	for _, value := range values {
		if value.Is(document.List) || value.Is(document.Map) {
			return nil
		}
		if !value.Is(document.Null) {
			texts = append(texts, value.Text)
		}
	}
	return texts
}

// A kindSet holds JSON's types. A number is an integer or a fraction.
type kindSet uint8

const (
	nullJSON kindSet = 1 << iota
	boolJSON
	integerJSON
	fractionJSON
	stringJSON
	arrayJSON
	objectJSON

	numberJSON = integerJSON | fractionJSON
	allJSON    = objectJSON<<1 - 1
)

var (
	kindNames = []string{"string", "integer", "number", "boolean", "object", "array", "null"}
	kindSets  = []kindSet{stringJSON, integerJSON, numberJSON, boolJSON, objectJSON, arrayJSON, nullJSON}
)

func kindNamed(name *node) kindSet {
	if name.Is(document.Null) { // YAML's type: null
		return nullJSON
	}
	if i := slices.Index(kindNames, name.Text); i >= 0 {
		return kindSets[i]
	}
	return 0
}

func kindOfValue(n *node) kindSet {
	switch n.Kind {
	case document.Null:
		return nullJSON
	case document.Bool:
		return boolJSON
	case document.String:
		return stringJSON
	case document.List:
		return arrayJSON
	case document.Map:
		return objectJSON
	}
	if strings.ContainsAny(n.Text, ".eE") {
		return numberJSON
	}
	return integerJSON
}

// kinds returns the JSON types that v allows, leaving its alternatives aside. Where it names none, its keywords tell.
func (v *view) kinds() kindSet {
	if v.never {
		return 0
	}
	kinds := allJSON
	for _, types := range v.every("type") {
		var named kindSet
		for _, name := range oneOrMany(types) {
			named |= kindNamed(name)
		}
		kinds &= named
	}
	values, limited := v.values()
	switch {
	case limited && kinds&^nullJSON == stringJSON && len(v.scalars()) > 0: // YAML's enum: [1, 2] under type: string
	case limited:
		var held kindSet
		for _, value := range values {
			held |= kindOfValue(value)
		}
		if v.first("type") != nil {
			held |= nullJSON // people name it as a type, and forget it in the enum
		}
		kinds &= held
	case kinds != allJSON:
	case v.first("properties", "additionalProperties", "patternProperties") != nil || len(v.required().list) > 0:
		kinds = objectJSON
	case v.first("items", "prefixItems") != nil:
		kinds = arrayJSON
	}
	if firstOf(v.all, "nullable", "x-nullable").IsTrue() {
		kinds |= nullJSON
	}
	return kinds
}

// title returns what the file calls a schema that a reference leads to.
func title(n *node) string {
	for n.Parent != nil && slices.Contains([]string{"", "schema", "payload", "items"}, n.Key) && !isDefinitions(n.Parent) {
		n = n.Parent
	}
	if n.Parent != nil {
		return n.Key
	}
	if text := n.Get("title").Scalar(); text != "" && len(words(text)) <= maxTitleWords {
		return text
	}
	return stem(n.Pos.Filename)
}

// A longer title is a sentence, and no name.
const maxTitleWords = 5

func isDefinitions(n *node) bool {
	return n.Key == "definitions" || n.Key == "$defs" || n.Key == "schemas"
}

// stem returns a file's name without its folder and extensions.
func stem(path string) string {
	name := filepath.Base(path)
	return strings.TrimSuffix(strings.TrimSuffix(name, filepath.Ext(name)), ".schema")
}

package jsonform

import (
	"errors"
	"regexp"
	"regexp/syntax"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
)

// A few lines of schema can make the validator take exponential time and memory, and it cannot be stopped.
// So its steps are counted first, as if no keyword ever spared it one.
const (
	freeSteps    = 50_000
	stepsPerByte = 64
	maxSteps     = 1 << 20
	// maxRecursion allows four references or combinations for each level of a payload.
	maxRecursion = 5 * jsontext.MaxDepth
)

var (
	errCostly  = errors.New("checking it against its schema would take too many steps")
	errDynamic = errors.New("its schema has a $dynamicRef or $recursiveRef, whose cost cannot be bounded")
)

func afford(s *jsonschema.Schema, v any, size int) error {
	m := meter{left: min(freeSteps+stepsPerByte*size, maxSteps)}
	m.visit(s, v, 0)
	return m.err
}

type meter struct {
	left int
	err  error
}

func (m *meter) charge(steps int) bool {
	if m.left -= steps; m.left < 0 && m.err == nil {
		m.err = errCostly
	}
	return m.err == nil
}

func (m *meter) visit(s *jsonschema.Schema, v any, depth int) {
	// Each failed step keeps a copy of its path.
	if s == nil || !m.charge(1+depth/8+len(s.Required)/8+len(s.Dependencies)+len(s.DependentRequired)) {
		return
	}
	switch {
	case s.DynamicRef != nil || s.RecursiveRef != nil:
		m.err = errDynamic
	case depth > maxRecursion:
		m.err = errCostly
	case s.Enum != nil:
		m.charge(len(s.Enum.Values) / 32)
	}
	for _, sub := range inPlace(s) {
		m.visit(sub, v, depth+1)
	}
	switch v := v.(type) {
	case string:
		m.charge(len(v)/1024 + matchSteps(s.Pattern, v))
	case []any:
		m.items(s, v, depth+1)
	case map[string]any:
		m.members(s, v, depth+1)
	}
}

func (m *meter) items(s *jsonschema.Schema, items []any, depth int) {
	if !m.charge(len(items) / 8) {
		return
	}
	if s.UniqueItems {
		m.weigh(items)
	}
	every, positional := forEveryItem(s), byPosition(s)
	for i, item := range items {
		if i < len(positional) {
			m.visit(positional[i], item, depth)
		}
		for _, sub := range every {
			m.visit(sub, item, depth)
		}
	}
}

// weigh charges for reading all of v.
func (m *meter) weigh(v any) {
	if !m.charge(1) {
		return
	}
	switch v := v.(type) {
	case string:
		m.charge(len(v) / 1024)
	case []any:
		for _, item := range v {
			m.weigh(item)
		}
	case map[string]any:
		for _, member := range v {
			m.weigh(member)
		}
	}
}

func (m *meter) members(s *jsonschema.Schema, members map[string]any, depth int) {
	every := forEveryMember(s)
	if !m.charge(len(members) * (1 + len(every)) / 8) {
		return
	}
	for name, member := range members {
		m.visit(s.PropertyNames, name, depth)
		m.visit(s.Properties[name], member, depth)
		for p := range s.PatternProperties {
			m.charge(matchSteps(p, name))
		}
		for _, sub := range every {
			m.visit(sub, member, depth)
		}
	}
}

// inPlace returns the schemas that s applies to the value itself. Some are nil.
func inPlace(s *jsonschema.Schema) []*jsonschema.Schema {
	all := append([]*jsonschema.Schema{s.Ref, s.Not, s.If, s.Then, s.Else}, s.AllOf...)
	all = append(append(all, s.AnyOf...), s.OneOf...)
	for _, sub := range s.DependentSchemas {
		all = append(all, sub)
	}
	for _, dependency := range s.Dependencies {
		all = append(all, asSchema(dependency))
	}
	return all
}

func forEveryMember(s *jsonschema.Schema) []*jsonschema.Schema {
	all := []*jsonschema.Schema{asSchema(s.AdditionalProperties), s.UnevaluatedProperties}
	for _, sub := range s.PatternProperties {
		all = append(all, sub)
	}
	return all
}

func forEveryItem(s *jsonschema.Schema) []*jsonschema.Schema {
	return []*jsonschema.Schema{asSchema(s.Items), asSchema(s.AdditionalItems), s.Items2020, s.UnevaluatedItems, s.Contains}
}

func byPosition(s *jsonschema.Schema) []*jsonschema.Schema {
	if items, ok := s.Items.([]*jsonschema.Schema); ok {
		return items
	}
	return s.PrefixItems
}

func asSchema(v any) *jsonschema.Schema {
	s, _ := v.(*jsonschema.Schema)
	return s
}

// A short pattern can compile to a long program. Patterns past these bounds are not checked.
const (
	maxPatternBytes = 1024
	maxPatternSize  = 200_000
)

// patterns compiles the regular expressions of one schema.
type patterns struct {
	known map[string]*pattern
	size  int
}

// A pattern that Go cannot run, such as one that looks ahead, matches everything.
type pattern struct {
	text string
	re   *regexp.Regexp
	size int
}

func (p *pattern) String() string            { return p.text }
func (p *pattern) MatchString(s string) bool { return p.re == nil || p.re.MatchString(s) }

func matchSteps(re jsonschema.Regexp, s string) int {
	if p, ok := re.(*pattern); ok {
		return p.size * len(s) / 4096
	}
	return 0
}

func (ps *patterns) compile(text string) (jsonschema.Regexp, error) {
	if p := ps.known[text]; p != nil {
		return p, nil
	}
	if ps.known == nil {
		ps.known = map[string]*pattern{}
	}
	p := &pattern{text: text}
	ps.known[text] = p
	if len(text) <= maxPatternBytes && ps.size <= maxPatternSize {
		p.size = programSize(text)
		ps.size += p.size
		p.re, _ = regexp.Compile(text)
	}
	return p, nil
}

func programSize(text string) (size int) {
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return 0
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return 0
	}
	for _, instruction := range program.Inst {
		size += 1 + len(instruction.Rune)/64
	}
	return size
}

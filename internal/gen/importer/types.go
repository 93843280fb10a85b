package importer

import (
	"net/url"
	"slices"
)

// A kind is a form of Go type.
type kind int

const (
	anyKind kind = iota
	scalarKind
	sliceKind
	mapKind
	enumKind
	structKind
	// aliasKind stands for elem. It is what a type becomes when it turns out to be another, after others took its address.
	aliasKind
)

// A scalar is a Go type that needs no declaration.
type scalar struct{ pkg, name string }

const payloadPath = "github.com/postroom/postroom/event/payload"

var (
	goString  = scalar{"", "string"}
	goBool    = scalar{"", "bool"}
	goInt32   = scalar{"", "int32"}
	goInt64   = scalar{"", "int64"}
	goUint64  = scalar{"", "uint64"}
	goFloat32 = scalar{"", "float32"}
	goFloat64 = scalar{"", "float64"}
	goBytes   = scalar{"", "[]byte"}
	goNumber  = scalar{"encoding/json", "Number"}
	goTime    = scalar{"time", "Time"}
	goUUID    = scalar{"github.com/google/uuid", "UUID"}
	goDate    = scalar{payloadPath, "Date"}
	goDecimal = scalar{payloadPath, "Decimal"}
)

// A goType is what a schema becomes. Types may refer to each other in cycles.
type goType struct {
	kind kind
	// scalar is also what an enum is made of.
	scalar scalar
	elem   use
	fields []*field
	values []*enumValue
	// recursive is set for a slice or a map that holds itself, and so needs a name.
	recursive bool
	// definedAs is set for an event whose payload is a struct that has other uses.
	definedAs *goType

	label label
	doc   string
	// name is chosen last, for the types that the events need.
	name string
}

// A label says what to call a type: word, after the name of its owner if it has one.
type label struct {
	owner *goType
	word  string
}

func (l label) and(word string) label { return label{l.owner, l.word + word} }

// A use is a type in one place.
type use struct {
	*goType
	nullable bool
}

// A role is a field's payload tag.
type role string

const (
	member role = ""
	extra  role = "extra"
	oneOf  role = "oneof"
	anyOf  role = "anyof"
	whole  role = "value"
)

type field struct {
	use
	role role
	// wire is a member's JSON name. word is what the Go name is made from.
	wire, word string
	optional   bool
	// when holds the values by which an alternative is known.
	when url.Values
	doc  string
	name string
}

type enumValue struct{ text, doc, name string }

func anything() use      { return use{goType: &goType{}} }
func plain(s scalar) use { return use{goType: &goType{kind: scalarKind, scalar: s}} }

func (t *goType) resolved() *goType {
	for t.kind == aliasKind {
		t = t.elem.goType
	}
	return t
}

func (t *goType) declared() bool { return t.kind == structKind || t.kind == enumKind || t.recursive }

// canBeNil reports whether the type needs no pointer to show that it is absent.
func (t *goType) canBeNil() bool {
	return t.kind == anyKind || t.kind == sliceKind || t.kind == mapKind || t.scalar == goBytes
}

// hasRole reports whether encoding/json alone would not write t as its schema says.
func (t *goType) hasRole() bool {
	return slices.ContainsFunc(t.fields, func(f *field) bool { return f.role != member })
}

// uses returns the types that t is made of.
func (t *goType) uses() []*goType {
	if t.definedAs != nil {
		return []*goType{t.definedAs}
	}
	var all []*goType
	if t.elem.goType != nil {
		all = append(all, t.elem.resolved())
	}
	for _, f := range t.fields {
		all = append(all, f.resolved())
	}
	return all
}

// same reports whether a and b would be written alike, but for their names and comments.
func same(a, b *goType) bool { return sameUnder(a, b, map[[2]*goType]bool{}) }

func sameUnder(a, b *goType, assumed map[[2]*goType]bool) bool {
	a, b = a.resolved(), b.resolved()
	if a == b || assumed[[2]*goType{a, b}] {
		return true
	}
	assumed[[2]*goType{a, b}] = true
	sameUse := func(x, y use) bool {
		return x.goType == y.goType && x.nullable == y.nullable ||
			x.goType != nil && y.goType != nil && x.nullable == y.nullable && sameUnder(x.goType, y.goType, assumed)
	}
	return a.kind == b.kind && a.scalar == b.scalar && sameUse(a.elem, b.elem) &&
		slices.EqualFunc(a.values, b.values, func(x, y *enumValue) bool { return x.text == y.text }) &&
		slices.EqualFunc(a.fields, b.fields, func(x, y *field) bool {
			return x.wire == y.wire && x.role == y.role && x.optional == y.optional && x.when.Encode() == y.when.Encode() && sameUse(x.use, y.use)
		})
}

// reachable returns roots and all that they are made of, each before its parts.
func reachable(roots ...*goType) []*goType {
	var all []*goType
	seen := map[*goType]bool{}
	for _, root := range roots {
		seen[root] = true
	}
	var visit func(*goType)
	visit = func(t *goType) {
		all = append(all, t)
		for _, part := range t.uses() {
			if !seen[part] {
				seen[part] = true
				visit(part)
			}
		}
	}
	for _, root := range roots {
		visit(root)
	}
	return all
}

// breakCycles gives a name to a slice or a map that holds itself, and puts a pointer where a struct would.
func breakCycles(types []*goType) {
	for _, t := range types {
		seen := map[*goType]bool{}
		for ; (t.kind == sliceKind || t.kind == mapKind) && !t.recursive; t = t.elem.resolved() {
			if t.recursive = seen[t]; t.recursive {
				break
			}
			seen[t] = true
		}
	}
	const open, closed = 1, 2
	state := map[*goType]int{}
	var visit func(*goType)
	visit = func(t *goType) {
		state[t] = open
		for _, f := range t.fields {
			switch part := f.resolved(); {
			case f.optional || f.nullable || part.kind != structKind:
			case state[part] == open:
				f.nullable = true
			case state[part] != closed:
				visit(part)
			}
		}
		state[t] = closed
	}
	for _, t := range types {
		if state[t] != closed {
			visit(t)
		}
	}
}

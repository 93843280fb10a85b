package importer

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
	"unicode"

	"github.com/postroom/postroom/event/payload"
	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/importer/document"
)

// Bounds on the work of one import, which allOf and oneOf can multiply.
const (
	maxSteps   = 1_000_000
	maxTypes   = 10_000
	maxNesting = 500
)

// A schemaReader turns JSON Schemas into Go types. It keeps what gives a value its shape, and leaves out what only limits it.
type schemaReader struct {
	files    *document.Set
	problems *diag.List
	// useAny makes a note, not an error, of what Go cannot express.
	useAny bool

	// made holds the types by what shapes them, and open those that are not finished.
	made map[string]*goType
	open map[*goType]bool
	ids  map[*node]int

	steps, depth int
	stopped      bool
}

// step counts the work of reading one schema, and reports whether more may be done.
func (r *schemaReader) step(n *node) bool {
	const bytesPerStep = 16
	size := len(n.Get("description").Scalar()) + len(n.Get("doc").Scalar())
	for _, list := range []*node{n, n.Get("enum"), n.Get("properties"), n.Get("required"), n.Get("oneOf"), n.Get("anyOf")} {
		if list != nil {
			size += 2 * len(list.Items)
		}
	}
	return r.work(n, 1+size/bytesPerStep)
}

func (r *schemaReader) work(at *node, steps int) bool {
	if r.steps += steps; !r.stopped && (r.steps > maxSteps || len(r.made) > maxTypes || r.depth > maxNesting) {
		r.stopped = true
		r.problems.Errorf(at.Pos, "the schemas grow too large here, past %d types, %d levels or %d steps; import fewer messages with --message", maxTypes, maxNesting, maxSteps)
	}
	return !r.stopped
}

// refuse reports what a Go type cannot hold.
func (r *schemaReader) refuse(at *node, format string, args ...any) use {
	if text := fmt.Sprintf(format, args...); r.useAny {
		r.problems.Notef(at.Pos, "%s, so it is imported as any", text)
	} else {
		r.problems.Errorf(at.Pos, "%s; import it as any with --any, or choose other messages with --message", text)
	}
	return anything()
}

func (r *schemaReader) typeOf(l label, given ...*node) use {
	return r.convert(r.view(given...), allJSON, l)
}

// convert returns the type for the values of v that are of the kinds in only.
func (r *schemaReader) convert(v *view, only kindSet, l label) use {
	r.depth++
	defer func() { r.depth-- }()
	if v.broken || len(v.given) == 0 {
		return anything()
	}
	if dynamic := v.first("$dynamicRef", "$recursiveRef"); dynamic != nil {
		return r.refuse(dynamic, "%s has no one type", dynamic.Key)
	}
	kinds := r.kinds(v) & only
	if kinds == 0 && !r.stopped {
		return r.refuse(v.given[0], "no value fits this schema, as its types or values rule each other out")
	}
	nullable := kinds&nullJSON != 0
	kinds &^= nullJSON
	key := r.shapeOf(v)
	if key == "" && (kinds == 0 || kinds == allJSON&^nullJSON) {
		return anything()
	}
	if key == "" && single(kinds) && kinds&(objectJSON|arrayJSON) == 0 {
		return use{plain(scalarOf(v, kinds)).goType, nullable}
	}
	id := fmt.Sprint(kinds, key)
	if key == "" {
		id = fmt.Sprint(kinds, " of ", r.id(v.schemas[0]))
	}
	if t := r.made[id]; t != nil {
		return use{t, nullable}
	}
	t := &goType{label: l}
	if named := r.namesake(v, key); named != nil && only == allJSON {
		t.label, t.doc = label{word: goName(title(named))}, describe(r.view(named))
	}
	r.made[id], r.open[t] = t, true
	defer delete(r.open, t)
	r.fill(t, v, kinds)
	return use{t, nullable}
}

func single(kinds kindSet) bool { return kinds&(kinds-1) == 0 || kinds == numberJSON }

func (r *schemaReader) fill(t *goType, v *view, kinds kindSet) {
	switch c := r.choiceOf(v); {
	case c != nil:
		r.alternatives(t, v, c, kinds)
	case kinds == 0:
	case !single(kinds):
		r.byKind(t, v, kinds)
	case kinds == objectJSON:
		r.object(t, v)
	case kinds == arrayJSON:
		r.array(t, v)
	default:
		values, _ := v.values()
		if values == nil {
			values = v.first("x-extensible-enum").Elements()
		}
		t.kind, t.scalar = scalarKind, scalarOf(v, kinds)
		if len(values) > 1 || t.label.owner == nil && v.first("enum") != nil {
			t.enumerate(values, kinds, nil)
		}
	}
}

// enumerate makes an enum of a string or an integer. docs has the comments of the values.
func (t *goType) enumerate(values []*node, kinds kindSet, docs map[string]string) {
	if kinds == stringJSON {
		t.scalar = goString
	} else if kinds != integerJSON {
		return
	}
	var texts nameSet
	for _, value := range values {
		if k := kindOfValue(value); k == kinds || kinds == stringJSON && k&(numberJSON|boolJSON) != 0 {
			texts.add(value.Text)
		}
	}
	if kinds == integerJSON {
		t.scalar = goInt64
		if slices.ContainsFunc(texts.list, func(text string) bool { return !fitsInt64(text) }) {
			t.scalar = goNumber
			return
		}
	}
	for _, text := range texts.list {
		t.kind, t.values = enumKind, append(t.values, &enumValue{text: text, doc: docs[text]})
	}
}

func fitsInt64(text string) bool {
	n, ok := new(big.Int).SetString(text[:min(len(text), 30)], 10)
	return ok && n.IsInt64() && n.String() == text
}

// shaping are the keywords that can set two types of one kind apart. A scalar's format is not among them, as no scalar is shared.
var shaping = []string{
	"properties", "required", "additionalProperties", "patternProperties", "unevaluatedProperties", "items", "prefixItems",
	"enum", "const", "x-extensible-enum", "then", "else", "dependencies", "dependentSchemas",
}

// shapeOf names the schemas that shape v, so that a schema gives one type however it was reached.
func (r *schemaReader) shapeOf(v *view) string {
	var ids []int
	for _, n := range v.schemas {
		if firstOf([]*node{n}, shaping...) != nil {
			ids = append(ids, r.id(n))
		}
	}
	for _, c := range r.choices(v) {
		ids = append(ids, r.id(c.at))
	}
	if slices.Sort(ids); ids == nil {
		return ""
	}
	return fmt.Sprint(ids)
}

func (r *schemaReader) id(n *node) int {
	if r.ids[n] == 0 {
		r.ids[n] = len(r.ids) + 1
	}
	return r.ids[n]
}

// namesake returns the innermost referred schema that has the whole shape of v, or nil.
func (r *schemaReader) namesake(v *view, shape string) *node {
	for _, target := range slices.Backward(v.targets) {
		if r.shapeOf(r.view(target)) == shape {
			return target
		}
	}
	return nil
}

func scalarOf(v *view, kinds kindSet) scalar {
	format := strings.ToLower(v.first("format").Scalar())
	switch {
	case kinds == boolJSON:
		return goBool
	case kinds == integerJSON:
		return integerOf(v, format)
	case format == "decimal" && kinds == stringJSON:
		return goDecimal
	case kinds != stringJSON && (format == "float" || format == "double"):
		return goFloat64
	case kinds != stringJSON:
		return goNumber
	case format == "date-time":
		return goTime
	case format == "date":
		return goDate
	case format == "uuid":
		return goUUID
	case format == "byte" || v.first("contentEncoding").Scalar() == "base64":
		return goBytes
	}
	return goString
}

// integerOf goes beyond int64 only where the schema's bounds or format do.
func integerOf(v *view, format string) scalar {
	bound := func(keyword string) *big.Int {
		if r := payload.Decimal(v.first(keyword).Scalar()).Rat(); r != nil {
			return new(big.Int).Quo(r.Num(), r.Denom())
		}
		return nil
	}
	low, high := bound("minimum"), bound("maximum")
	switch {
	case format == "int32":
		return goInt32
	case format == "uint64":
		return goUint64
	case format == "int64" || (low == nil || low.IsInt64()) && (high == nil || high.IsInt64()):
		return goInt64
	case low != nil && high != nil && low.IsUint64() && high.IsUint64():
		return goUint64
	}
	return goNumber
}

func (r *schemaReader) array(t *goType, v *view) {
	t.kind, t.elem = sliceKind, anything()
	l := itemLabel(t.label)
	var items, positions []*node
	for _, n := range v.schemas {
		rest := n.Get("items")
		if positions = append(positions, n.Get("prefixItems").Elements()...); rest.Is(document.List) {
			positions, rest = append(positions, rest.Items...), n.Get("additionalItems")
		}
		if rest != nil && !rest.IsFalse() {
			items = append(items, rest)
		}
	}
	if len(items) == 0 && len(positions) > 0 {
		items = positions[:1]
	}
	elem := r.typeOf(l, items...)
	for _, position := range positions {
		other := r.typeOf(l, position)
		if elem.nullable = elem.nullable || other.nullable; !same(elem.goType, other.goType) {
			r.refuse(position.Parent, "this array has a type for each position, and a Go slice has one for all")
			return
		}
	}
	t.elem = elem
}

func (r *schemaReader) object(t *goType, v *view) {
	names, required := v.properties(), v.required()
	conditional := r.conditional(v, &names)
	others, hasOthers := otherMembers(v)
	if names.add(required.list...); len(names.list) == 0 {
		t.kind = mapKind
		t.elem = r.typeOf(t.label.and("Value"), others...)
		return
	}
	t.kind = structKind
	for _, name := range names.list {
		if !validTag(name) {
			r.refuse(slices.Concat(v.property(name), conditional[name], v.schemas)[0], "a Go struct cannot have the JSON name %q", name)
			t.kind, t.elem = mapKind, anything()
		}
	}
	if t.kind == mapKind {
		return
	}
	for _, name := range names.list {
		f := &field{wire: name, word: goName(name), optional: !required.has[name]}
		property := r.view(v.property(name)...)
		if property.never {
			continue
		}
		t.fields = append(t.fields, f)
		f.use = anything() // for same, which may meet t while it is open
		if len(property.given) > 0 {
			f.use, f.doc = r.convert(property, allJSON, label{t, f.word}), describeMember(property, f.optional)
		} else if schemas := conditional[name]; schemas != nil {
			f.use, f.doc = r.either(label{t, f.word}, schemas), describe(r.view(schemas[0]))
		}
	}
	if hasOthers {
		rest := &goType{kind: mapKind, elem: r.typeOf(label{t, "Value"}, others...)}
		t.fields = append(t.fields, &field{use: use{goType: rest}, role: extra, word: "Extra", optional: true, doc: "The members that have no field of their own."})
	}
}

// otherMembers returns the schemas of the members that have no name in v, and whether v expects such members.
func otherMembers(v *view) (schemas []*node, expected bool) {
	var patterns []*node
	for _, n := range v.every("patternProperties") {
		patterns = append(patterns, n.Items...)
	}
	schemas = append(v.every("additionalProperties"), v.every("unevaluatedProperties")...)
	closed := slices.ContainsFunc(schemas, (*node).IsFalse)
	switch {
	case len(patterns) == 1 && closed && !patterns[0].IsFalse():
		return patterns, true
	case len(patterns) > 0:
		return nil, true
	case closed:
		return nil, false
	}
	return schemas, len(schemas) > 0
}

// conditional adds to names the members that only then, else and dependent schemas declare, and returns their schemas.
func (r *schemaReader) conditional(v *view, names *nameSet) map[string][]*node {
	schemas, seen := map[string][]*node{}, map[*node]bool{}
	for queue := []*view{v}; len(queue) > 0; queue = queue[1:] {
		cases := append(queue[0].every("then"), queue[0].every("else")...)
		for _, dependents := range append(queue[0].every("dependentSchemas"), queue[0].every("dependencies")...) {
			cases = append(cases, dependents.Items...)
		}
		if queue[0] != v {
			for _, c := range r.choices(queue[0]) {
				cases = append(cases, c.branches...)
			}
		}
		for _, c := range cases {
			if seen[c] || !c.Is(document.Map) {
				continue
			}
			seen[c] = true
			inner := r.view(c)
			for _, name := range inner.properties().list {
				if property := inner.property(name)[0]; !property.IsFalse() {
					names.add(name)
					schemas[name] = append(schemas[name], property)
				}
			}
			queue = append(queue, inner)
		}
	}
	return schemas
}

// either returns the type that all of schemas have, or else any.
func (r *schemaReader) either(l label, schemas []*node) use {
	first := r.typeOf(l, schemas[0])
	for _, n := range schemas[1:] {
		other := r.typeOf(l, n)
		if first.nullable = first.nullable || other.nullable; !same(first.goType, other.goType) {
			return anything()
		}
	}
	return first
}

// validTag is encoding/json's rule for a name in a tag.
func validTag(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	})
}

func describe(v *view) string {
	if len(v.all) == 0 {
		return ""
	}
	return strings.TrimSpace(firstOf(v.all[:1], "description").Scalar())
}

// describeMember adds what the Go type does not show.
func describeMember(v *view, optional bool) string {
	var facts []string
	if values, _ := v.values(); len(values) == 1 {
		facts = append(facts, "The schema allows only "+clip(string(values[0].JSON()))+".")
	}
	if value := firstOf(v.all, "default"); value != nil && optional && !value.Is(document.Null) {
		facts = append(facts, "If it is absent, the schema's default is "+clip(string(value.JSON()))+".")
	}
	if firstOf(v.all, "deprecated").IsTrue() {
		facts = append(facts, "The schema marks it as deprecated.")
	}
	return strings.TrimSpace(firstOf(v.all, "description").Scalar() + "\n" + strings.Join(facts, " "))
}

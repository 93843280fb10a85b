package importer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/avrofault"
	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/importer/document"
)

// maxAvroBytes bounds a schema with its references written out. A registry takes no more than a Kafka record holds.
const maxAvroBytes = 1 << 20

var avroPrimitives = map[string]scalar{
	"boolean": goBool, "int": goInt32, "long": goInt64, "float": goFloat32, "double": goFloat64, "bytes": goBytes, "string": goString,
}

// avroLogical is by logical type and underlying type. Avro ignores any other pair.
var avroLogical = map[[2]string]scalar{
	{"timestamp-millis", "long"}: goTime, {"timestamp-micros", "long"}: goTime, {"timestamp-nanos", "long"}: goTime,
	{"date", "int"}: goDate, {"uuid", "string"}: goUUID, {"uuid", "fixed"}: goUUID,
	{"decimal", "bytes"}: goDecimal, {"decimal", "fixed"}: goDecimal,
}

// An avroReader turns one Avro schema into Go types whose JSON form is the one that the registry's codec reads.
type avroReader struct {
	*importer
	named map[string]avroType
	// defined gives the full name that a node has declared, since a second $ref to it must not declare it again.
	defined map[*node]string
}

type avroType struct {
	use
	// branch is the type's name in a union.
	branch string
	// schema is the type as it is kept, without references to other files.
	schema *node
	// defaults are the kinds of value that a field of this type can have as its default.
	defaults []document.Kind
}

func newAvroType(u use, kind, branch string, schema *node) avroType {
	return avroType{u, branch, schema, []document.Kind{defaultKinds[kind]}}
}

// readAvro returns the type of a schema, its full name if it has one, and its text.
func (im *importer) readAvro(n *node, l label) (t *goType, name string, text []byte) {
	a := &avroReader{im, map[string]avroType{}, map[*node]string{}}
	before := im.problems.Errors()
	root := a.read(n, "", l)
	if _, ok := a.named[root.branch]; ok {
		name = root.branch
	}
	if im.problems.Errors() > before || im.stopped {
		return &goType{}, name, nil
	}
	compact := root.schema.JSON()
	if len(compact) > maxAvroBytes {
		im.problems.Errorf(n.Pos, "this Avro schema is over %d bytes", maxAvroBytes)
		return &goType{}, name, nil
	}
	for _, fault := range avrofault.Find(root.schema, laxNames) {
		im.problems.Errorf(fault.Pos, "this is not valid in an Avro schema: %v", fault.Err)
	}
	var out bytes.Buffer
	_ = json.Indent(&out, compact, "", "  ") // it is JSON
	return root.resolved(), name, append(out.Bytes(), '\n')
}

func (a *avroReader) fail(at *node, format string, args ...any) avroType {
	a.problems.Errorf(at.Pos, format, args...)
	return avroType{use: anything(), schema: at}
}

func (a *avroReader) read(n *node, namespace string, l label) avroType {
	a.depth++
	defer func() { a.depth-- }()
	if n = a.files.Follow(n); n == nil || !a.step(n) {
		return avroType{use: anything()} // the run has failed
	}
	kind := n.Get("type")
	switch {
	case a.defined[n] != "":
		return a.reference(&node{Kind: document.String, Text: a.defined[n], Pos: n.Pos}, "")
	case n.Is(document.Null): // YAML's unquoted null
		return a.reference(&node{Kind: document.String, Text: "null", Pos: n.Pos}, "")
	case n.Is(document.String):
		return a.reference(n, namespace)
	case n.Is(document.List):
		return a.union(n, namespace, l)
	case kind == nil:
		return a.fail(n, "this is not an Avro schema; write a type's name, a list of types, or an object with \"type\"")
	}
	switch kind.Scalar() {
	case "record", "error", "enum", "fixed":
		return a.declare(n, namespace)
	case "array":
		return a.container(n, "items", sliceKind, namespace, itemLabel(l))
	case "map":
		return a.container(n, "values", mapKind, namespace, l.and("Value"))
	}
	t := a.read(kind, namespace, l)
	if s, ok := a.logical(n); ok {
		t.use = plain(s)
	}
	if _, primitive := avroPrimitives[kind.Scalar()]; primitive {
		t.schema = n
	}
	return t
}

func (a *avroReader) container(n *node, key string, k kind, namespace string, l label) avroType {
	if n.Get(key) == nil {
		return a.fail(n, "an Avro %s needs %q", n.Get("type").Text, key)
	}
	elem := a.read(n.Get(key), namespace, l)
	return newAvroType(use{goType: &goType{kind: k, elem: elem.use}}, n.Get("type").Text, n.Get("type").Text, n.With(key, elem.schema))
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}

func splitName(full string) (namespace, name string) {
	i := strings.LastIndex(full, ".")
	return full[:max(i, 0)], full[i+1:]
}

func (a *avroReader) reference(n *node, namespace string) avroType {
	if s, ok := avroPrimitives[n.Text]; ok {
		return newAvroType(plain(s), n.Text, n.Text, n)
	}
	if n.Text == "null" {
		return newAvroType(anything(), n.Text, n.Text, n)
	}
	full := fullName(n.Text, namespace)
	for _, name := range []string{full, n.Text} {
		if t, ok := a.named[name]; ok {
			t.schema = n
			return t
		}
	}
	if slices.Contains([]string{"record", "enum", "fixed", "array", "map"}, n.Text) {
		return a.fail(n, "an Avro %s is an object of its own, as in \"type\": {\"type\": %[1]q, ...}", n.Text)
	}
	if d := cmp.Or(a.avroDeclared[full], a.avroDeclared[n.Text]); d.node != nil && a.defined[d.node] == "" {
		t := a.read(d.node, d.enclosing, label{})
		if t.schema.Is(document.Map) { // it moves out of the namespace around it
			space, _ := splitName(t.branch)
			t.schema = t.schema.With("namespace", &node{Kind: document.String, Text: space, Pos: d.Pos})
		}
		return t
	}
	_, short := splitName(full)
	// Java projects keep a type in a file of its name, and tell their build about it.
	dir := filepath.Dir(n.Pos.Filename)
	entries, _ := os.ReadDir(dir) // then the type is reported as missing
	a.work(n, len(entries))
	for _, entry := range entries {
		file := entry.Name()
		if !strings.EqualFold(file, full+".avsc") && !strings.EqualFold(file, short+".avsc") {
			continue
		}
		root, err := a.files.Load(filepath.Join(dir, file))
		switch {
		case err != nil:
			return a.fail(n, "%s cannot be read: %v", file, err)
		case root == nil:
			return avroType{use: anything()}
		case declaredName(root, "") == full && a.defined[root] == "":
			if a.root.Is(document.List) { // its next record may use a type from this file
				a.indexAvro(root, "")
			}
			return a.read(root, "", label{})
		}
	}
	hint := ""
	if near := diag.Nearest(clip(n.Text), []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string"}); near != "" {
		hint = " (did you mean " + near + "?)"
	}
	return a.fail(n, "the Avro type %q is not declared%s; declare it, or save it beside this file as %s.avsc", full, hint, short)
}

func (a *avroReader) declare(n *node, namespace string) avroType {
	kind, full := n.Get("type").Text, declaredName(n, namespace)
	switch _, taken := a.named[full]; {
	case n.Get("name").Scalar() == "":
		return a.fail(n, "an Avro %s needs a \"name\"", kind)
	case taken:
		return a.fail(n.Get("name"), "%q is declared twice; refer to it by its name here", full)
	}
	namespace, name := splitName(full)
	t := &goType{label: label{word: goName(name)}, doc: n.Get("doc").Scalar()}
	out := newAvroType(use{goType: t}, kind, full, n)
	a.named[full], a.defined[n] = out, full
	switch kind {
	case "fixed":
		t.kind, t.scalar = scalarKind, goBytes
		if s, ok := a.logical(n); ok {
			t.scalar = s
		}
	case "enum":
		t.kind = scalarKind
		t.enumerate(n.Get("symbols").Elements(), stringJSON, nil)
	default:
		t.kind = structKind
		out.schema = a.record(t, n, namespace)
	}
	if i := slices.IndexFunc(a.avroTypes[full], func(o *goType) bool { return same(o, t) }); i >= 0 {
		*t = goType{kind: aliasKind, elem: use{goType: a.avroTypes[full][i]}}
	} else {
		a.avroTypes[full] = append(a.avroTypes[full], t)
	}
	return out
}

func (a *avroReader) record(t *goType, n *node, namespace string) (schema *node) {
	if !n.Get("fields").Is(document.List) {
		return a.fail(n, "an Avro record needs a list of \"fields\"").schema
	}
	kept := &node{Kind: document.List, Pos: n.Get("fields").Pos}
	var names nameSet
	for _, member := range n.Get("fields").Items {
		name := member.Get("name").Scalar()
		switch {
		case name == "" || member.Get("type") == nil:
			a.fail(member, "an Avro field needs a \"name\" and a \"type\"")
		case names.has[name]:
			a.fail(member, "the field %q is declared twice", name)
		case !validTag(name):
			a.fail(member, "%q is not a name that Avro allows", name)
		default:
			names.add(name)
			f := &field{wire: name, word: goName(name), doc: member.Get("doc").Scalar()}
			part := a.read(typeOfField(member), namespace, label{t, f.word})
			f.use = part.use
			t.fields, kept.Items = append(t.fields, f), append(kept.Items, a.withoutUnfitDefault(member, part).With("type", part.schema))
		}
	}
	return n.With("fields", kept)
}

func (a *avroReader) union(n *node, namespace string, l label) avroType {
	t := &goType{kind: structKind, label: l, doc: "One field is set."}
	out := avroType{use: use{goType: t}, branch: "union", schema: &node{Kind: document.List, Pos: n.Pos}}
	for _, item := range n.Items {
		branch := a.read(item, namespace, label{t, ""})
		out.defaults = append(out.defaults, branch.defaults...)
		if out.schema.Items = append(out.schema.Items, branch.schema); branch.branch == "null" {
			out.nullable = true
			continue
		}
		_, short := splitName(branch.branch)
		t.fields = append(t.fields, &field{use: branch.use, wire: branch.branch, word: goName(short), optional: true})
	}
	switch {
	case len(t.fields) == 0:
		out.use = anything()
	case len(t.fields) == 1:
		t.kind, t.elem, t.fields = aliasKind, t.fields[0].use, nil
	}
	return out
}

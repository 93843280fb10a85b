package importer

import (
	"cmp"
	"slices"

	"github.com/twmb/avro"

	"github.com/postroom/postroom/internal/gen/importer/document"
)

// This file reads the flaws that registries let through as the registry's codec reads them.

// Java's tools allow names that the specification does not, such as a namespace with a hyphen.
var laxNames = avro.WithLaxNames(nil)

// typeOfField returns a field's type, with a logical type that the field has beside it moved into it.
// In a union that goes to the first branch other than null.
func typeOfField(field *node) *node {
	t := field.Get("type")
	if field.Get("logicalType") == nil {
		return t
	}
	if !t.Is(document.List) {
		return annotated(t, field)
	}
	branches := slices.Clone(t.Items)
	if i := slices.IndexFunc(branches, func(b *node) bool { return !b.Is(document.Null) && cmp.Or(b.Get("type"), b).Scalar() != "null" }); i >= 0 {
		branches[i] = annotated(branches[i], field)
	}
	return &node{Kind: document.List, Pos: t.Pos, Items: branches}
}

func annotated(t, field *node) *node {
	kind := cmp.Or(t.Get("type"), t)
	if _, primitive := avroPrimitives[kind.Scalar()]; !primitive && kind.Scalar() != "fixed" {
		return t
	}
	t = t.With("type", kind)
	for _, key := range []string{"logicalType", "precision", "scale"} {
		if t.Get(key) == nil && field.Get(key) != nil {
			t = t.With(key, field.Get(key))
		}
	}
	return t
}

// logical returns the Go type of a primitive or fixed type's logical type, if it has one that counts.
func (a *avroReader) logical(n *node) (scalar, bool) {
	s, ok := avroLogical[[2]string{n.Get("logicalType").Scalar(), n.Get("type").Scalar()}]
	if !ok {
		return s, false
	}
	text := n.JSON()
	a.work(n, len(text)/100)
	parsed, err := avro.Parse(string(text), laxNames)
	// An error is reported with the whole schema's.
	return s, err == nil && parsed.Root().OkLogicalType()
}

// defaultKinds gives the kind of JSON value that can be a default of each type.
var defaultKinds = map[string]document.Kind{
	"null": document.Null, "boolean": document.Bool,
	"int": document.Number, "long": document.Number, "float": document.Number, "double": document.Number,
	"bytes": document.String, "string": document.String, "enum": document.String, "fixed": document.String,
	"array": document.List, "map": document.Map, "record": document.Map, "error": document.Map,
}

// withoutUnfitDefault drops a default of the wrong kind, such as null for a string. No reader could use it.
func (a *avroReader) withoutUnfitDefault(field *node, t avroType) *node {
	if value := field.Get("default"); value != nil && !slices.Contains(t.defaults, value.Kind) {
		a.problems.Notef(value.Pos, "this default does not fit its field's type, so it is dropped")
		return field.Without("default")
	}
	return field
}

package schema

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/draft7"
	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/shape"
)

// The bytes of a key begin with its schema's id, and choose the partition. So a key's schema has nothing that
// may change, or differ among the events of a topic: no comment, no event's name, no enum and no integer's width.

var keyKinds = map[string]shape.Kind{"string": shape.String, "text": shape.String, "integer": "int64", "uuid": shape.UUID}

func (b *builder) key() {
	e, pos := b.event, b.event.OptionPos("key-schema")
	if e.Schema.Key.File != "" {
		if root := b.read(e.Schema.Key, pos); root != nil {
			b.fitKey(root)
		}
		return
	}
	key := &shape.Shape{Kind: shape.Object}
	for _, part := range e.Key {
		f := shape.Field{Name: identifier(part.Wire), Type: &shape.Shape{Kind: keyKinds[part.Form]}}
		if slices.ContainsFunc(key.Fields, func(o shape.Field) bool { return o.Name == f.Name }) {
			b.problems.Errorf(pos, "two fields of the key would be called %s; change a JSON name, or give key-schema=FILE", f.Name)
		}
		key.Fields = append(key.Fields, f)
	}
	if len(key.Fields) == 1 {
		key = key.Fields[0].Type
	}
	space, name := namespace(b.pkg, e), camel(e.Topic)+"Key"
	b.set(e.Schema.Key, pos, func() any {
		if e.Schema.Format == model.JSONSchema {
			out := draft7.Writer{Registered: true}.Schema(key, "")
			out.Dialect, out.Title = draft7.URI, space+"."+name
			return out
		}
		w := &avroWriter{builder: b}
		if key.Kind != shape.Object {
			return w.plain(key, site{})
		}
		record := w.record(key, name, site{})
		record.Namespace = space
		return record
	})
}

// fitKey matches a given schema's fields with the key's by their order.
func (b *builder) fitKey(root *outline) {
	e, pos := b.event, b.event.OptionPos("key-schema")
	types := []*outline{root}
	if root.kind == shape.Object {
		types = nil
		for _, m := range root.members {
			if m.required || e.Schema.Format == model.Avro {
				types = append(types, m.outline)
			}
		}
	}
	if len(types) != len(e.Key) {
		b.problems.Errorf(pos, "the key has %d fields, and %s has %d; they are matched in order", len(e.Key), e.Schema.Key.File, len(types))
		return
	}
	f := &fitter{builder: b}
	for i, part := range e.Key {
		if !f.matches(&shape.Shape{Kind: keyKinds[part.Form]}, types[i]) {
			b.problems.Errorf(pos, "the key's field %s is %s, and in %s it is %s", part.Name, part.Form, e.Schema.Key.File, types[i].name)
		}
	}
}

// checkKeys finds events whose equal keys would be different bytes.
func checkKeys(pkg *model.Package, problems *diag.List) {
	first := map[string]*model.Event{}
	for _, e := range pkg.Events {
		if e.Faulty || e.Key == nil {
			continue
		}
		forms := []string{e.Topic}
		for _, part := range e.Key {
			forms = append(forms, part.Form)
		}
		group := strings.Join(forms, " ")
		first[group] = cmp.Or(first[group], e)
		if other := first[group]; other.Schema.KeyText() != e.Schema.KeyText() {
			problems.Errorf(e.OptionPos("key-schema"), "%s v%d and %s v%d share topic %s but not a schema for their keys, so equal keys would go to different partitions; "+
				"give both the same key-schema and JSON names, or neither a key-schema", e.Name, e.Version, other.Name, other.Version, e.Topic)
		}
	}
}

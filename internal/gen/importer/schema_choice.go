package importer

import (
	"cmp"
	"net/url"
	"path"
	"slices"

	"github.com/postroom/postroom/internal/gen/importer/document"
)

// A choice is a oneOf, an anyOf, or the schemas that extend one with a discriminator.
type choice struct {
	at       *node
	role     role
	branches []*node
}

// choices returns those that v leaves open, and that can change a value's type.
func (r *schemaReader) choices(v *view) []*choice {
	var open []*choice
	for _, n := range v.schemas {
		all := []*choice{{n.Get("oneOf"), oneOf, n.Get("oneOf").Elements()}, {n.Get("anyOf"), anyOf, n.Get("anyOf").Elements()}}
		if all[0].at == nil && all[1].at == nil && n.Get("discriminator") != nil {
			all = []*choice{{n.Get("discriminator"), oneOf, r.subtypes(n)}}
		}
		for _, c := range all {
			made := slices.ContainsFunc(c.branches, func(b *node) bool { return v.seen[b] || v.seen[r.files.Follow(b)] })
			if !made && slices.ContainsFunc(c.branches, r.shapes) {
				open = append(open, c)
			}
		}
	}
	return open
}

func (r *schemaReader) choiceOf(v *view) *choice {
	if open := r.choices(v); len(open) > 0 {
		return open[0]
	}
	return nil
}

// shapes reports whether a branch does more than require members or limit values.
func (r *schemaReader) shapes(branch *node) bool {
	v := r.view(branch)
	keywords := slices.DeleteFunc(slices.Clone(shaping), func(keyword string) bool { return keyword == "required" })
	return v.broken || v.first(append(keywords, "type", "format", "oneOf", "anyOf", "$dynamicRef", "$recursiveRef")...) != nil
}

// subtypes returns the schemas beside base that extend it with allOf.
func (r *schemaReader) subtypes(base *node) []*node {
	if base.Parent == nil {
		return nil
	}
	var found []*node
	for _, sibling := range base.Parent.Members() {
		extendsBase := func(part *node) bool {
			return document.IsRef(part) && path.Base(part.Get("$ref").Text) == base.Key && r.files.Follow(part) == base
		}
		if r.step(sibling) && slices.ContainsFunc(sibling.Get("allOf").Elements(), extendsBase) {
			found = append(found, sibling)
		}
	}
	return found
}

// kinds returns the JSON types that v allows under any of its alternatives.
func (r *schemaReader) kinds(v *view) kindSet {
	r.depth++
	defer func() { r.depth-- }()
	c := r.choiceOf(v)
	if c == nil || v.broken {
		return v.kinds()
	}
	var kinds kindSet
	for _, branch := range c.branches {
		kinds |= r.kinds(r.with(v, branch))
	}
	return kinds
}

// alternatives makes t the type for a choice: an enum, the one type that its branches have, or a struct with a field for each.
func (r *schemaReader) alternatives(t *goType, v *view, c *choice, kinds kindSet) {
	var branches []*node
	var views []*view
	for _, branch := range c.branches {
		if with := r.with(v, branch); with.broken || r.kinds(with)&kinds != 0 {
			branches, views = append(branches, branch), append(views, with)
		}
	}
	if len(views) > 1 && r.constants(t, branches, views, kinds) {
		return
	}
	t.kind = structKind
	conditions := r.conditions(v, branches, views)
	for i, with := range views {
		f := &field{role: c.role, optional: true, when: conditions[i], word: r.branchWord(branches[i], conditions[i], r.kinds(with)&kinds)}
		l := label{t, f.word}
		if len(views) == 1 {
			l = t.label
		}
		only := allJSON
		if r.kinds(with)&^nullJSON&^kinds != 0 {
			only = kinds
		}
		f.use, f.doc = use{goType: r.convert(with, only, l).goType}, describe(r.view(branches[i]))
		if part := f.resolved(); part.label.owner == t && part.label.word == f.word && c.at.Key == "discriminator" {
			part.label.owner = nil
		}
		// Two objects may look alike and mean different things.
		repeats := func(o *field) bool { return f.resolved().kind != structKind && same(o.goType, f.goType) }
		if !slices.ContainsFunc(t.fields, repeats) {
			t.fields = append(t.fields, f)
		}
	}
	switch {
	case len(t.fields) == 1 && t.fields[0].resolved() != t:
		t.kind, t.elem, t.fields = aliasKind, t.fields[0].use, nil
		if inner := t.resolved(); inner.doc == "" && inner.label == t.label {
			inner.doc = t.doc
		}
	case len(t.fields) == 0 || slices.ContainsFunc(t.fields, func(f *field) bool { return f.resolved().kind == anyKind && !r.open[f.resolved()] }):
		t.kind, t.fields = anyKind, nil
	case kinds == stringJSON:
		t.kind, t.scalar, t.fields = scalarKind, goString, nil
	case kinds&^numberJSON == 0:
		t.kind, t.scalar, t.fields = scalarKind, goNumber, nil
	}
}

// constants makes an enum of branches that each list values, as people write one whose values have descriptions.
func (r *schemaReader) constants(t *goType, branches []*node, views []*view, kinds kindSet) bool {
	if kinds != stringJSON && kinds != integerJSON {
		return false
	}
	var all []*node
	docs := map[string]string{}
	for i, with := range views {
		values, _ := with.values()
		if all = append(all, values...); len(values) == 1 {
			docs[values[0].Text] = firstOf(branches[i:i+1], "description", "title").Scalar()
		}
	}
	if all == nil {
		return false
	}
	t.kind = scalarKind
	t.enumerate(all, kinds, docs) // it holds the values of the other branches too
	return true
}

// conditions returns for each branch the members whose values it fixes, where those are not the same for all.
func (r *schemaReader) conditions(v *view, branches []*node, views []*view) []url.Values {
	all := make([]url.Values, len(views))
	for i, with := range views {
		all[i] = url.Values{}
		for _, name := range with.properties().list {
			if values := r.view(with.property(name)...).scalars(); values != nil {
				all[i][name] = values
			}
		}
	}
	discriminator := v.first("discriminator")
	tag := cmp.Or(discriminator.Scalar(), discriminator.Get("propertyName").Scalar())
	out := make([]url.Values, len(views))
	for i := range all {
		out[i] = url.Values{}
		for name, values := range all[i] {
			// An enum that the branches share, or that only this one has, may gain values without changing the branch.
			differs := slices.ContainsFunc(all, func(o url.Values) bool { return o[name] != nil && !slices.Equal(o[name], values) })
			shared := !slices.ContainsFunc(all, func(o url.Values) bool { return !slices.Equal(o[name], values) })
			if differs || len(values) == 1 && !shared {
				out[i][name] = values
			}
		}
		if target := r.files.Follow(branches[i]); tag != "" && out[i][tag] == nil && target != nil && target.Key != "" {
			out[i][tag] = mapped(discriminator, target.Key)
		}
	}
	return out
}

// mapped returns the values of a discriminator that stand for the schema of that name.
func mapped(discriminator *node, name string) []string {
	var values []string
	for value, ref := range discriminator.Get("mapping").Members() {
		if path.Base(ref.Scalar()) == name {
			values = append(values, value)
		}
	}
	if values == nil {
		return []string{name}
	}
	return values
}

func (r *schemaReader) branchWord(branch *node, when url.Values, kinds kindSet) string {
	if target := r.files.Follow(branch); target != nil && (target != branch || branch.Key != "") {
		return goName(title(target))
	}
	if text := branch.Get("title").Scalar(); text != "" && len(words(text)) <= maxTitleWords {
		return goName(text)
	}
	v := r.view(branch)
	for _, name := range v.properties().list {
		if len(when[name]) == 1 {
			return goName(when[name][0])
		}
	}
	if names := append(v.required().list, v.properties().list...); len(names) > 0 {
		return "With" + goName(names[0])
	}
	if i := slices.Index(kindSets, kinds); i >= 0 {
		return goName(kindNames[i])
	}
	return "Other"
}

// byKind makes t a struct with a field for each of the JSON types that v names.
func (r *schemaReader) byKind(t *goType, v *view, kinds kindSet) {
	t.kind = structKind
	for i, kind := range kindSets {
		if kinds&kind == kind && (kind != integerJSON || kinds&fractionJSON == 0) {
			f := &field{role: oneOf, optional: true, word: goName(kindNames[i])}
			f.use = r.convert(v, kind, label{t, f.word})
			t.fields = append(t.fields, f)
		}
	}
}

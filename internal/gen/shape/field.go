package shape

import "go/types"

// field applies a member's tag to its type's shape.
func (b *Builder) field(m member, at place) Field {
	f := Field{Name: m.name, Go: m.v.Name(), Protobuf: protobufNumber(m.tag)}
	if m.v.Pkg() == b.pkg.Types {
		f.Doc, f.Pos = b.pkg.Doc(m.v.Pos()), b.pkg.Position(m.v.Pos())
	}
	at = at.enter(m.v, b.pkg.Types)
	at.mapValue = at.mapValue && m.behind == nil
	at.format, at.quoted = Format{}, m.isQuoted()
	if text, ok := m.tag.Lookup("outbox"); ok {
		var err error
		if at.format, err = ParseFormat(text); err != nil {
			b.refuse(at, "has a faulty outbox tag: %v", err)
		}
	}
	t := m.v.Type()
	omits, omitsNil := omission(m)
	f.Optional = omits || m.behind != nil || at.codec
	if f.Type = b.declared(m.v.Pos(), at); f.Type != nil {
		f.Type.Nullable = isPointer(t) && !omitsNil
		return f
	}
	f.OmitsZero = omits && m.behind == nil && !isPointer(t) && !at.quoted && lookup(t, true, "IsZero") == nil && unmarshalerOf(t) == nil
	if p, ok := t.Underlying().(*types.Pointer); ok && omitsNil {
		at.mapValue = false
		f.Type = b.shape(p.Elem(), at)
	} else {
		f.Type = b.shape(t, at)
		f.Type.Nullable = f.Type.Nullable && !omitsNil
	}
	return f
}

// omission reports whether a member is ever left out, and whether it is whenever it is nil.
func omission(m member) (omits, omitsNil bool) {
	t := m.v.Type()
	canBeEmpty, canBeNil := true, false
	switch u := t.Underlying().(type) {
	case *types.Struct:
		canBeEmpty = false
	case *types.Array:
		canBeEmpty = u.Len() == 0
	case *types.Pointer, *types.Slice, *types.Map:
		canBeNil = true
	}
	empty := m.has("omitempty") && canBeEmpty
	// A slice or map with an IsZero method decides for itself.
	isZero := lookup(t, true, "IsZero")
	return empty || m.has("omitzero"), canBeNil && (empty || m.has("omitzero") && (isZero == nil || isPointer(t)))
}

package shape

import (
	"go/types"
	"strings"
)

// field applies a member's tag to its type's shape.
func (b *Builder) field(m member, at place) Field {
	f := Field{Name: m.name, Go: m.v.Name()}
	if m.v.Pkg() == b.pkg.Types {
		at.blame, at.via = m.v, ""
		f.Doc, f.Pos = b.pkg.Doc(m.v.Pos()), b.pkg.Position(m.v.Pos())
	} else {
		at.via += "." + m.v.Name()
	}
	if m.hidden != nil {
		b.refuse(at, "is behind the embedded *%s, which a consumer cannot allocate as it is unexported; export it, or embed it by value", m.hidden.Name())
	}
	at.mapValue = at.mapValue && m.behind == nil
	t := m.v.Type()
	omits, omitsNil := omission(m)
	f.Optional = omits || m.behind != nil || at.codec
	if parts := strings.Split(m.tag.Get("protobuf"), ","); len(parts) > 1 {
		f.Protobuf = parts[0] + "," + parts[1]
	}
	if f.Type = b.declared(m.v.Pos()); f.Type != nil {
		f.Type.Nullable = isPointer(t) && !omitsNil
		return f
	}
	if p, ok := t.Underlying().(*types.Pointer); ok && omitsNil {
		at.mapValue = false
		f.Type = b.shape(p.Elem(), at)
	} else {
		f.Type = b.shape(t, at)
		f.Type.Nullable = f.Type.Nullable && !omitsNil
	}
	if _, basic := Deref(t).Underlying().(*types.Basic); basic && m.has("string") {
		f.Type.Quoted = f.Type.Kind != Custom && f.Type.Kind != Text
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
	isZero, _, _ := types.LookupFieldOrMethod(t, true, nil, "IsZero")
	return empty || m.has("omitzero"), canBeNil && (empty || m.has("omitzero") && (isZero == nil || isPointer(t)))
}

package shape

import (
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// enter returns the use of a field.
func (c *Checker) enter(v *types.Var, at use) use {
	at.place = at.enter(v, c.pkg.Types)
	if v.Pkg() == c.pkg.Types {
		at.vouched = c.vouched[v.Pos()]
	}
	return at
}

func (c *Checker) member(m member, at use) {
	at = c.enter(m.v, at)
	at.mapValue = at.mapValue && m.behind == nil
	t := m.v.Type()
	if name, _, _ := strings.Cut(m.tag.Get("json"), ","); name != "" && !m.tagged && at.via == "" {
		c.problems.Notef(c.pkg.Position(m.v.Pos()), "encoding/json does not allow %q as a name, and sends this field as %q", name, m.name)
	}
	var isZero *method
	if m.has("omitzero") {
		isZero = lookup(t, true, "IsZero")
	}
	switch {
	case m.hidden != nil:
		c.report(at, certain("is behind the embedded *%s, which a consumer cannot allocate as it is unexported; export it, or embed it by value", m.hidden.Name()))
	case m.v.Exported():
	case isPointer(t):
		c.report(at, certain("is an embedded pointer that a consumer cannot allocate, as it is unexported; give the field an exported name"))
	case isZero != nil || marshalerOf(t, !at.mapValue) != nil:
		c.report(at, certain("is embedded and unexported, so encoding/json cannot call its methods; give the field an exported name"))
		return
	default:
		// Nor is its unmarshaler called.
		if isOpaque(t) {
			c.reportType(t, at, c.opaqueFlaw(t, at))
		} else {
			c.contents(types.Unalias(t), at)
		}
		return
	}
	if isZero != nil && !types.IsInterface(t) {
		if path, unseen := isZero.embedding(t); unseen != nil {
			c.reportType(Deref(t), at, doubtful("gets IsZero from the embedded %s, so omitzero would drop its field %s; give it an IsZero of its own", path[0].Name(), unseen.Name()))
		}
	}
	at.quoted = m.isQuoted()
	c.value(t, at)
}

// An outer is the struct whose embedded structs are being searched.
type outer struct {
	sent []member
	at   use
	seen []*types.Struct
}

// unsent reports the fields of st that look as if they were sent, and are not. st is embedded in o at index.
func (c *Checker) unsent(st *types.Struct, index []int, o *outer, in use) {
	for i := range st.NumFields() {
		v, here := st.Field(i), append(slices.Clone(index), i)
		if !fieldHasState(st, i) {
			continue
		}
		at := c.enter(v, in)
		at.vouched = at.vouched || o.at.vouched
		m, ok := memberAt(st, i)
		if !ok {
			// Other packages tag such fields for encoders of their own.
			if _, tagged := reflect.StructTag(st.Tag(i)).Lookup("json"); tagged && at.via == "" {
				c.report(at, certain("has a json tag but is unexported, so it would not be sent; export it, or remove the tag"))
			} else if v.Pkg() != c.pkg.Types {
				// The events' author chose not to export their own fields, but may not know of another package's.
				c.report(at, doubtful("is unexported, so it would not be sent; use a type of your own, or one with MarshalJSON and UnmarshalJSON"))
			}
			continue
		}
		t := Deref(v.Type())
		inner, flattened := m.flattened()
		switch {
		case !flattened:
			c.hidden(m, here, o, at)
		case isOpaque(t):
			if v.Exported() {
				c.report(at, certain(`is embedded and has only unexported fields, so nothing of it would be sent; give the field a name, or tag it json:"-"`))
			}
		case slices.Contains(o.seen, inner):
			c.report(at, doubtful(`is embedded more than once, and its fields are sent once at most; give the field a name, or tag it json:"-"`))
		default:
			if write := marshalerOf(t, true); write != nil && hasUnexportedState(inner) {
				c.report(at, doubtful("is embedded where its %s is not called, so its unexported fields would be lost; give the field a name", write.Name()))
			}
			o.seen = append(o.seen, inner)
			c.unsent(inner, here, o, at)
		}
	}
}

// hidden reports a field that loses its JSON name to another, or shares it with one so that neither is sent.
func (c *Checker) hidden(m member, index []int, o *outer, at use) {
	i := slices.IndexFunc(o.sent, func(s member) bool { return s.name == m.name })
	const wayOut = `give each a JSON name of its own, or tag one json:"-"`
	switch {
	case i < 0:
		c.report(at, doubtful("shares the JSON name %q with another field of %s, so neither would be sent; %s", m.name, o.at.blame.Name()+o.at.via, wayOut))
	case !slices.Equal(o.sent[i].index, index):
		c.report(at, doubtful("would not be sent, as another field of %s takes the JSON name %q; %s", o.at.blame.Name()+o.at.via, m.name, wayOut))
	}
}

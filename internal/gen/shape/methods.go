package shape

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// A method is one that encoding/json looks for. It may come from an embedded field.
type method struct {
	*types.Func
	// through holds the indexes of the embedded fields on the way to it.
	through []int
}

func (m *method) isText() bool { return strings.HasSuffix(m.Name(), "Text") }

// counterpart returns the name of the method that undoes m, or that m undoes.
func (m *method) counterpart() string {
	if form, ok := strings.CutPrefix(m.Name(), "Marshal"); ok {
		return "Unmarshal" + form
	}
	return "Marshal" + strings.TrimPrefix(m.Name(), "Unmarshal")
}

func signature(params []types.Type, results ...types.Type) *types.Signature {
	tuple := func(list []types.Type) *types.Tuple {
		var vars []*types.Var
		for _, t := range list {
			vars = append(vars, types.NewParam(0, nil, "", t))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, tuple(params), tuple(results), false)
}

var (
	bytesType = types.NewSlice(types.Typ[types.Byte])
	errorType = types.Universe.Lookup("error").Type()

	signatures = map[string]*types.Signature{
		"MarshalJSON":   signature(nil, bytesType, errorType),
		"MarshalText":   signature(nil, bytesType, errorType),
		"UnmarshalJSON": signature([]types.Type{bytesType}, errorType),
		"UnmarshalText": signature([]types.Type{bytesType}, errorType),
		"IsZero":        signature(nil, types.Typ[types.Bool]),
	}
)

// lookup returns the first of these methods that t has, or nil. An addressable value also has the methods of its pointer.
func lookup(t types.Type, addressable bool, names ...string) *method {
	for _, name := range names {
		obj, index, _ := types.LookupFieldOrMethod(t, addressable, nil, name)
		if f, ok := obj.(*types.Func); ok && types.Identical(f.Type(), signatures[name]) {
			return &method{f, index[:len(index)-1]}
		}
	}
	return nil
}

func marshalerOf(t types.Type, addressable bool) *method {
	return lookup(t, addressable, "MarshalJSON", "MarshalText")
}

func unmarshalerOf(t types.Type) *method { return lookup(t, true, "UnmarshalJSON", "UnmarshalText") }

// Marshaler returns the MarshalJSON or MarshalText of t, or nil.
func Marshaler(t types.Type, addressable bool, name string) *types.Func {
	if m := lookup(t, addressable, name); m != nil {
		return m.Func
	}
	return nil
}

// embedding returns the embedded fields through which t has m, and a field beside them that m cannot see, if there is one.
func (m *method) embedding(t types.Type) (path []*types.Var, unseen *types.Var) {
	for _, step := range m.through {
		st, _ := Deref(t).Underlying().(*types.Struct) // only a struct embeds
		for i := range st.NumFields() {
			if i != step && unseen == nil && isMeantToBeSent(st, i) {
				unseen = st.Field(i)
			}
		}
		path, t = append(path, st.Field(step)), st.Field(step).Type()
	}
	return path, unseen
}

// A flaw is why a type does not make the round trip. The zero value is none.
type flaw struct {
	text string
	// doubt is set if the outcome depends on what a method does, or the loss may be meant. The user may then vouch for it.
	doubt bool
}

func certain(format string, args ...any) flaw  { return flaw{text: fmt.Sprintf(format, args...)} }
func doubtful(format string, args ...any) flaw { return flaw{fmt.Sprintf(format, args...), true} }

// pairFlaw judges the methods that write and read t. One of them may be nil. Its text follows the type's name.
func pairFlaw(t types.Type, write, read *method) flaw {
	for _, m := range []*method{write, read} {
		if m == nil {
			continue
		}
		if path, unseen := m.embedding(t); unseen != nil {
			return certain("gets %s from the embedded %s, so its field %s would be lost; give the embedded field a name", m.Name(), path[0].Name(), unseen.Name())
		}
	}
	if read != nil {
		path, _ := read.embedding(t)
		if i := slices.IndexFunc(path, func(v *types.Var) bool { return isPointer(v.Type()) || types.IsInterface(v.Type()) }); i >= 0 {
			return certain("gets %s from the embedded %s, which is nil when a consumer calls it; embed a value, or give the field a name", read.Name(), path[i].Name())
		}
		if receiver := read.Signature().Recv().Type(); !isPointer(receiver) && hasState(receiver) {
			return certain("has %s on a value receiver, so what it reads is thrown away; give it a pointer receiver", read.Name())
		}
	}
	switch {
	case read == nil:
		f := certain("has %s but no %s, so a consumer cannot read what it writes; add %[2]s", write.Name(), write.counterpart())
		f.doubt = !write.isText() || isString(t)
		return f
	case write == nil && isString(t) && (read.isText() || marshalerOf(t, true) == nil):
		return flaw{} // the string is its own text, and the method checks it
	case write == nil && !read.isText() && isProtobufEnum(t):
		return flaw{} // it reads a number as well as a name
	case write == nil:
		f := certain("has %s but no %s, so it is not written as it is read; add %[2]s", read.Name(), read.counterpart())
		f.doubt = !read.isText()
		return f
	case slices.Equal(write.through, read.through) && slices.Contains([]string{"time.Time", "log/slog.Level"}, Owner(read.Func)):
		return flaw{} // their JSON is their text
	case write.isText() && !read.isText():
		return doubtful("is written by MarshalText but read by UnmarshalJSON; add MarshalJSON")
	case !write.isText() && read.isText():
		return doubtful("is written by MarshalJSON but read by UnmarshalText; add UnmarshalJSON")
	case !slices.Equal(write.through, read.through):
		return doubtful("has the %s of %s but the %s of %s; declare both on one type", write.Name(), write.ownerName(), read.Name(), read.ownerName())
	}
	return flaw{}
}

func (m *method) ownerName() string {
	return types.TypeString(Deref(m.Signature().Recv().Type()), (*types.Package).Name)
}

// keyFlaw judges a map's key. encoding/json writes a string as it is, whatever its methods, and never calls
// MarshalJSON. It reads with a method only if there is an UnmarshalText, and then prefers UnmarshalJSON.
func keyFlaw(t types.Type) flaw {
	write, read := lookup(t, false, "MarshalText"), lookup(t, true, "UnmarshalText")
	hasText := lookup(t, true, "MarshalText") != nil
	_, writable := keyKind(t)
	switch {
	case isPointer(t) || types.IsInterface(t) || !writable && !hasText:
		return certain("cannot be a key in JSON; use a string, an integer or a type with MarshalText and UnmarshalText")
	case read == nil && (isString(t) || writable && write == nil):
		return flaw{}
	case isString(t) && hasText:
		return doubtful("is a string, and so is written without its MarshalText but read by its UnmarshalText; use plain strings")
	case write == nil && hasText:
		return certain("has MarshalText on a pointer receiver, and that is not called on a key; give it a value receiver")
	}
	asJSON := lookup(t, true, "UnmarshalJSON")
	if read == nil || asJSON == nil {
		return pairFlaw(t, write, read)
	}
	if f := pairFlaw(t, write, asJSON); !f.doubt {
		return f
	}
	return doubtful("is written as text but read by UnmarshalJSON; use a key type without that method")
}

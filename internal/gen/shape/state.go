package shape

import (
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// hasState reports whether values of t can differ in a way that a consumer would miss.
func hasState(t types.Type) bool {
	if isBookkeeping(t) {
		return false
	}
	switch u := t.Underlying().(type) {
	case *types.Array:
		return u.Len() > 0 && hasState(u.Elem())
	case *types.Struct:
		for i := range u.NumFields() {
			if fieldHasState(u, i) {
				return true
			}
		}
		return false
	}
	return true
}

func fieldHasState(st *types.Struct, i int) bool {
	return st.Field(i).Name() != "_" && reflect.StructTag(st.Tag(i)).Get("json") != "-" && hasState(st.Field(i).Type())
}

// isBookkeeping knows locks, and the fields that every Protobuf message has.
func isBookkeeping(t types.Type) bool {
	if slices.Contains([]string{"sync.Mutex", "sync.RWMutex", "sync.Once", "sync.WaitGroup"}, FullName(Deref(t))) {
		return true
	}
	named, ok := t.(interface{ Obj() *types.TypeName })
	return ok && named.Obj().Pkg() != nil && strings.HasSuffix(named.Obj().Pkg().Path(), "/protobuf/runtime/protoimpl")
}

// isMeantToBeSent reports whether a field has state, and is neither unexported nor tagged "-".
func isMeantToBeSent(st *types.Struct, i int) bool {
	m, ok := memberAt(st, i)
	if !ok || !fieldHasState(st, i) {
		return false
	}
	inner, flattened := m.flattened()
	return !flattened || m.v.Exported() || offers(inner, nil)
}

// offers reports whether st or a struct that it embeds has a field for encoding/json, be it hidden by another.
func offers(st *types.Struct, seen []*types.Struct) bool {
	if slices.Contains(seen, st) {
		return false
	}
	for i := range st.NumFields() {
		if m, ok := memberAt(st, i); ok {
			if inner, flattened := m.flattened(); !flattened || offers(inner, append(seen, st)) {
				return true
			}
		}
	}
	return false
}

// isOpaque reports whether t is a struct with state, none of which encoding/json can reach without a method.
func isOpaque(t types.Type) bool {
	st, ok := t.Underlying().(*types.Struct)
	return ok && hasState(t) && !offers(st, nil)
}

// hasUnexportedState looks at a struct's own fields.
func hasUnexportedState(st *types.Struct) bool {
	for i := range st.NumFields() {
		if _, ok := memberAt(st, i); !ok && fieldHasState(st, i) {
			return true
		}
	}
	return false
}

// lostMarshaler returns the type that t is defined as, if that has a method to write its unexported fields.
// A defined type shares its origin's fields, and none of its methods.
func lostMarshaler(t types.Type) (origin types.Type, write *method) {
	st, ok := t.Underlying().(*types.Struct)
	if !ok || !hasUnexportedState(st) || st.Field(0).Pkg() == nil {
		return nil, nil
	}
	scope := st.Field(0).Pkg().Scope()
	for _, name := range scope.Names() {
		if other, ok := scope.Lookup(name).(*types.TypeName); ok && other.Type().Underlying() == st && !types.Identical(other.Type(), t) {
			if write := marshalerOf(other.Type(), true); write != nil {
				return other.Type(), write
			}
		}
	}
	return nil, nil
}

package shape

import (
	"go/types"
	"strings"
)

// Deref removes one pointer from t, if it has one.
func Deref(t types.Type) types.Type {
	if p, ok := types.Unalias(t).(*types.Pointer); ok {
		return p.Elem()
	}
	return t
}

func isPointer(t types.Type) bool {
	_, ok := t.Underlying().(*types.Pointer)
	return ok
}

func isString(t types.Type) bool {
	b, ok := t.Underlying().(*types.Basic)
	return ok && b.Info()&types.IsString != 0
}

// qualifier names packages other than own by their last element.
func qualifier(own *types.Package) types.Qualifier {
	return func(p *types.Package) string {
		if p == own {
			return ""
		}
		return p.Name()
	}
}

// Invalid reports whether t, or what it points to, failed to type-check.
func Invalid(t types.Type) bool { return Deref(t).Underlying() == types.Typ[types.Invalid] }

// FullName returns "path.Name" for a named type, and otherwise "".
func FullName(t types.Type) string {
	if n, ok := types.Unalias(t).(*types.Named); ok && n.Obj().Pkg() != nil {
		return n.Obj().Pkg().Path() + "." + n.Obj().Name()
	}
	return ""
}

// IsError reports whether t is the type error.
func IsError(t types.Type) bool { return types.Identical(t, errorType) }

// Owner returns the full name of the type that declares a method.
func Owner(method *types.Func) string { return FullName(Deref(method.Signature().Recv().Type())) }

// IsUUID reports whether method is the MarshalText of a UUID library.
func IsUUID(method *types.Func) bool {
	a, ok := Deref(method.Signature().Recv().Type()).Underlying().(*types.Array)
	return ok && a.Len() == 16 && strings.HasSuffix(Owner(method), "uuid.UUID") ||
		strings.HasPrefix(Owner(method), "github.com/gofrs/uuid/") && strings.HasSuffix(Owner(method), ".UUID")
}

// basicKind takes int and uint to have 64 bits, so that the contract is the same on every machine.
func basicKind(b *types.Basic) (Kind, bool) {
	switch b.Kind() {
	case types.Int:
		return "int64", true
	case types.Uint, types.Uintptr:
		return "uint64", true
	}
	const written = types.IsBoolean | types.IsInteger | types.IsFloat | types.IsString
	return Kind(types.Typ[b.Kind()].Name()), b.Info()&written != 0
}

// needsAddress reports whether t is written differently as a map's value, where
// encoding/json cannot take its address to call a method.
func needsAddress(t types.Type) bool {
	for _, name := range []string{"MarshalJSON", "MarshalText"} {
		if Marshaler(t, true, name) != nil {
			return Marshaler(t, false, name) == nil
		}
	}
	switch u := t.Underlying().(type) {
	case *types.Array:
		return needsAddress(u.Elem())
	case *types.Struct:
		for _, m := range members(u) {
			if m.behind == nil && needsAddress(m.v.Type()) {
				return true
			}
		}
	}
	return false
}

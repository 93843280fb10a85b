package model

import (
	"errors"
	"fmt"
	"go/types"
	"reflect"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/shape"
)

// A Part is one field of a key or a message id.
type Part struct {
	// Name is the field as the directive gives it, and Selector as generated code does.
	Name, Selector string
	// Pointers select what must not be nil on the way to it, outermost first.
	Pointers []string
	// Wire is the field's path in the payload. It is the Go path if the payload lacks the field.
	Wire string
	// Form is how the value becomes text: "string", "integer", "uuid" or "text".
	Form string
}

// parts reads the option "key" or "id".
func (b *builder) parts(e *Event, option string) []Part {
	value, ok := e.Directive.Options[option]
	if !ok {
		return nil
	}
	var parts []Part
	var seen []string
	for path := range strings.SplitSeq(value.Text, ",") {
		path = strings.TrimPrefix(strings.TrimSpace(path), ".")
		part, err := b.part(e.Type, path)
		switch {
		case err != nil:
			b.problems.Errorf(value.Pos, "%s: %v", option, err)
		case slices.Contains(seen, path):
			b.problems.Errorf(value.Pos, "%s: %s is named twice; keep one", option, path)
		default:
			parts = append(parts, part)
		}
		seen = append(seen, path)
	}
	return parts
}

func (b *builder) part(event *types.TypeName, path string) (Part, error) {
	part := Part{Name: path, Wire: path}
	t, owner := event.Type(), event.Name()
	var index []int
	var chain []*types.Var // with the embedded fields that path passes over
	for name := range strings.SplitSeq(path, ".") {
		if name == "" {
			return part, fmt.Errorf("%q lacks a field's name; write it as Field, Outer.Field or First,Second", path)
		}
		obj, steps, _ := types.LookupFieldOrMethod(t, true, b.Types, name)
		if _, ok := obj.(*types.Var); !ok {
			return part, b.noField(t, owner, name, obj, steps)
		}
		for _, step := range steps {
			v := structOf(t).Field(step)
			chain, t = append(chain, v), v.Type()
		}
		index, owner = append(index, steps...), owner+"."+name
		if shape.Invalid(t) {
			return part, fmt.Errorf("%s has a type that does not compile: %s", name, b.WhyInvalid(obj.Pos()))
		}
	}
	for i, v := range chain[:len(chain)-1] {
		if _, pointer := v.Type().Underlying().(*types.Pointer); !pointer {
			continue
		}
		if !v.Exported() && v.Pkg() != b.Types {
			return part, fmt.Errorf("%s is behind an unexported pointer of package %s, which cannot be checked for nil; use another field", path, v.Pkg().Name())
		}
		part.Pointers = append(part.Pointers, b.selector(event.Type(), chain[:i+1], index))
	}
	part.Selector = b.selector(event.Type(), chain, index)
	if names, ok := shape.JSONPath(event.Type(), index); ok {
		part.Wire = strings.Join(names, ".")
	}
	var err error
	if part.Form, err = form(shape.Deref(t)); err != nil {
		return part, fmt.Errorf("%s %w", path, err)
	}
	return part, nil
}

// selector names the last field of chain, leaving out the embedded fields that linters would have left out.
func (b *builder) selector(t types.Type, chain []*types.Var, index []int) string {
	for n := len(chain); ; n-- {
		v := chain[n-1]
		if _, steps, _ := types.LookupFieldOrMethod(t, true, b.Types, v.Name()); n > 1 && !slices.Equal(steps, index[:n]) {
			continue
		}
		if n == len(chain) {
			return v.Name()
		}
		return v.Name() + "." + b.selector(v.Type(), chain[n:], index[n:])
	}
}

// structOf returns the struct that t is or points to, or nil.
func structOf(t types.Type) *types.Struct {
	st, _ := shape.Deref(t.Underlying()).Underlying().(*types.Struct)
	return st
}

func (b *builder) noField(t types.Type, owner, name string, found types.Object, steps []int) error {
	switch {
	case found != nil:
		return fmt.Errorf("%s is a method of %s; name a field", name, owner)
	case steps != nil:
		return fmt.Errorf("%s has more than one %s; write the embedded struct's name before it", owner, name)
	}
	var names []string
	var byTag string
	var seen []*types.Struct
	var collect func(*types.Struct)
	collect = func(st *types.Struct) {
		if st == nil || slices.Contains(seen, st) {
			return
		}
		seen = append(seen, st)
		for i := range st.NumFields() {
			v := st.Field(i)
			if v.Exported() || v.Pkg() == b.Types {
				names = append(names, v.Name())
				if tag, _, _ := strings.Cut(reflect.StructTag(st.Tag(i)).Get("json"), ","); tag == name && byTag == "" {
					byTag = v.Name()
				}
			}
			if v.Embedded() {
				collect(structOf(v.Type()))
			}
		}
	}
	collect(structOf(t))
	if byTag != "" {
		return fmt.Errorf("%s has no field %q; did you mean %s?", owner, name, byTag)
	}
	return fmt.Errorf("%s has no field %q%s", owner, name, diag.Hint(name, names))
}

// form mirrors how package outbox turns a field into text.
func form(t types.Type) (string, error) {
	const wayOut = "; use a string, an integer or a UUID that names the business intent"
	if what := unstable(t, nil); what != "" {
		return "", fmt.Errorf("is %s, which need not be the same when the work is repeated%s", what, wayOut)
	}
	if basic, ok := t.Underlying().(*types.Basic); ok {
		switch {
		case basic.Info()&types.IsString != 0:
			return "string", nil
		case basic.Info()&types.IsInteger != 0:
			return "integer", nil
		}
	} else if m := shape.Marshaler(t, true, "MarshalText"); m != nil && !types.IsInterface(t) {
		if shape.IsUUID(m) {
			return "uuid", nil
		}
		return "text", nil
	} else if types.Identical(t.Underlying(), types.NewArray(types.Typ[types.Byte], 16)) {
		return "uuid", nil
	}
	if isStruct(t) {
		return "", errors.New("is a struct; name one of its fields after a dot")
	}
	return "", fmt.Errorf("is a %s%s", types.TypeString(t, (*types.Package).Name), wayOut)
}

// unstable looks through named types and wrappers for a time or a float.
func unstable(t types.Type, seen []types.Type) string {
	t = shape.Deref(t)
	if slices.Contains(seen, t) {
		return ""
	}
	switch u := t.Underlying().(type) {
	case *types.Basic:
		if u.Info()&(types.IsFloat|types.IsComplex) != 0 {
			return "a float"
		}
	case *types.Struct:
		if shape.FullName(t) == "math/big.Float" {
			return "a float"
		}
		for field := range u.Fields() {
			// This also finds types defined as time.Time, which have its fields but not its name.
			if field.Pkg() != nil && field.Pkg().Path() == "time" {
				return "a time"
			}
			if len(seen) == 0 && shape.Marshaler(t, true, "MarshalText") == nil {
				continue // its other fields may do
			}
			if what := unstable(field.Type(), append(seen, t)); what != "" {
				return what
			}
		}
	}
	return ""
}

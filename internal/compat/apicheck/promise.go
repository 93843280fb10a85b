package main

import (
	"go/types"
	"slices"
)

// A release is the public packages as they were released, and the words in the code of their manual.
type release struct {
	packages []*types.Package
	words    []string
}

// A promise is the part of a release's API that must keep working: each name that the manual shows,
// and each type that a promised name mentions, with its constants, fields and methods.
//
// The exception is an interface that the manual does not show. A field of such a type is left out.
// If its methods mention types that are not shown either, it only connects two packages: its name stays and
// its implementations keep fitting it, but those methods are left out.
type promise struct {
	release
	exported []types.Object
	shown    map[types.Object]bool
	// names has the name by which a program writes a type. For one of an internal package, that is an alias.
	names map[*types.TypeName]types.Object
	// objects are the promised top-level names.
	objects []types.Object
}

func newPromise(r release) *promise {
	p := &promise{release: r, shown: map[types.Object]bool{}, names: map[*types.TypeName]types.Object{}}
	for _, pkg := range r.packages {
		for _, name := range pkg.Scope().Names() {
			obj := pkg.Scope().Lookup(name)
			if !obj.Exported() {
				continue
			}
			p.exported = append(p.exported, obj)
			if named := declared(obj); named != nil && (named.Obj() == obj || p.names[named.Obj()] == nil && notPublic.MatchString(named.Obj().Pkg().Path())) {
				p.names[named.Obj()] = obj
			}
		}
	}
	p.findShown()
	for _, obj := range p.exported {
		if p.shown[obj] {
			p.add(obj)
		}
	}
	return p
}

// findShown takes a name without its package for shown too, but a type's only if nothing else in the API has it.
// An interface is also shown by a field of its type, since users fill that in.
func (p *promise) findShown() {
	uses := map[string]int{}
	for _, obj := range p.exported {
		uses[obj.Name()]++
		for _, m := range members(obj) {
			uses[m.Name()]++
			if iface := p.interfaceOf(m.Type()); iface != nil && slices.Contains(p.words, m.Name()) {
				p.shown[iface] = true
			}
		}
	}
	for _, obj := range p.exported {
		ambiguous := declared(obj) != nil && uses[obj.Name()] > 1
		if slices.Contains(p.words, qualified(obj)) || !ambiguous && slices.Contains(p.words, obj.Name()) {
			p.shown[obj] = true
		}
	}
}

// add promises obj and all that it needs.
func (p *promise) add(obj types.Object) {
	if slices.Contains(p.objects, obj) {
		return
	}
	p.objects = append(p.objects, obj)
	needed := p.mentioned(obj.Type())
	if named := declared(obj); named != nil {
		if _, isStruct := named.Underlying().(*types.Struct); !isStruct && !types.IsInterface(named) {
			needed = append(needed, p.mentioned(named.Underlying())...)
		}
		for _, m := range p.members(obj) {
			needed = append(needed, p.mentioned(m.Type())...)
		}
		for _, other := range p.exported {
			if _, isConst := other.(*types.Const); isConst && types.Identical(other.Type(), named) {
				needed = append(needed, other)
			}
		}
	}
	for _, other := range needed {
		p.add(other)
	}
}

// members returns the promised fields and methods of the type obj.
func (p *promise) members(obj types.Object) []types.Object {
	if p.onlyConnects(obj) {
		return nil
	}
	return slices.DeleteFunc(members(obj), func(m types.Object) bool {
		if iface := p.interfaceOf(m.Type()); iface != nil {
			return !p.shown[iface]
		}
		return slices.ContainsFunc(p.connectorsOf(obj), func(iface types.Object) bool {
			return slices.ContainsFunc(members(iface), func(method types.Object) bool { return method.Name() == m.Name() })
		})
	})
}

// onlyConnects reports whether obj is an interface that only connects the release's own packages.
func (p *promise) onlyConnects(obj types.Object) bool {
	named := declared(obj)
	return named != nil && types.IsInterface(named) && !p.shown[obj] &&
		slices.ContainsFunc(p.mentioned(named.Underlying()), func(t types.Object) bool { return !p.shown[t] })
}

// connectorsOf returns the interfaces that only connect packages and that the concrete type obj implements.
func (p *promise) connectorsOf(obj types.Object) (found []types.Object) {
	for _, other := range p.exported {
		if p.onlyConnects(other) && types.Implements(types.NewPointer(instance(obj)), other.Type().Underlying().(*types.Interface)) {
			found = append(found, other)
		}
	}
	return found
}

// interfaceOf returns the release's name for t if t is one of its interfaces, or nil.
func (p *promise) interfaceOf(t types.Type) types.Object {
	if named, ok := types.Unalias(t).(*types.Named); ok && types.IsInterface(named) {
		return p.names[named.Obj()]
	}
	return nil
}

// mentioned returns the release's exported types that are written in t.
func (p *promise) mentioned(t types.Type) (found []types.Object) {
	var parts []types.Type
	switch t := t.(type) {
	case *types.Alias:
		if slices.Contains(p.exported, types.Object(t.Obj())) {
			found = append(found, t.Obj())
		}
		parts = append(parts, t.Rhs())
	case *types.Named:
		if obj := p.names[t.Obj()]; obj != nil {
			found = append(found, obj)
		}
		parts = slices.Collect(t.TypeArgs().Types())
	case *types.Map:
		parts = append(parts, t.Key(), t.Elem())
	case interface{ Elem() types.Type }:
		parts = append(parts, t.Elem())
	case *types.Signature:
		parts = append(parts, t.Params(), t.Results())
		for param := range t.TypeParams().TypeParams() {
			parts = append(parts, param.Constraint())
		}
	case *types.Tuple:
		for v := range t.Variables() {
			parts = append(parts, v.Type())
		}
	case *types.Struct:
		for field := range t.Fields() {
			parts = append(parts, field.Type())
		}
	case *types.Interface:
		for method := range t.Methods() {
			parts = append(parts, method.Type())
		}
	}
	for _, part := range parts {
		found = append(found, p.mentioned(part)...)
	}
	return found
}

// declared returns the defined type that obj names, or nil.
func declared(obj types.Object) *types.Named {
	if _, isType := obj.(*types.TypeName); !isType {
		return nil
	}
	named, _ := types.Unalias(obj.Type()).(*types.Named)
	return named
}

// instance returns the type obj with its own type parameters as arguments. Its methods may have named them otherwise.
func instance(obj types.Object) types.Type {
	named := declared(obj)
	if named == nil || named.TypeParams().Len() == named.TypeArgs().Len() {
		return obj.Type()
	}
	var args []types.Type
	for param := range named.TypeParams().TypeParams() {
		args = append(args, param)
	}
	t, _ := types.Instantiate(nil, named, args, false) // it fails only when asked to validate
	return t
}

// members returns the exported fields and methods of obj, if that is a type.
func members(obj types.Object) (found []types.Object) {
	if declared(obj) == nil {
		return nil
	}
	t := instance(obj)
	if s, ok := t.Underlying().(*types.Struct); ok {
		for field := range s.Fields() {
			found = append(found, field)
		}
	}
	if !types.IsInterface(t) {
		t = types.NewPointer(t)
	}
	for method := range types.NewMethodSet(t).Methods() {
		found = append(found, method.Obj())
	}
	return slices.DeleteFunc(found, func(m types.Object) bool { return !m.Exported() })
}

func qualified(obj types.Object) string { return obj.Pkg().Name() + "." + obj.Name() }

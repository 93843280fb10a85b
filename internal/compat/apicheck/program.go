package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A program uses each promised name as it was released.
type program struct {
	promise *promise
	imports map[string]string // the name in the program, by path
	uses    []use
}

// A use is one line of a program.
type use struct{ name, code string }

func writeProgram(r release) *program {
	p := &program{promise: newPromise(r), imports: map[string]string{}}
	for _, obj := range p.promise.objects {
		name, ref := qualified(obj), p.ref(obj)
		switch obj := obj.(type) {
		case *types.Const:
			p.use(name, nil, "var _ %s = %s", p.text(types.Default(obj.Type())), ref)
			if kind := obj.Val().Kind(); kind != constant.Float && kind != constant.Complex {
				// A map's constant keys must differ.
				p.use(name+"'s value", nil, "_ = map[bool]int{false: 0, %s == %s: 0}", ref, obj.Val().ExactString())
			}
		case *types.Var:
			p.use(name, nil, "var _ *%s = &%s", p.text(obj.Type()), ref)
		case *types.Func:
			params := obj.Signature().TypeParams()
			p.use(name, params, "var _ %s = %s%s", p.text(obj.Type()), ref, arguments(params))
		case *types.TypeName:
			p.useType(obj)
		}
	}
	slices.SortStableFunc(p.uses, func(a, b use) int { return strings.Compare(a.name, b.name) })
	return p
}

func (p *program) useType(obj *types.TypeName) {
	var params *types.TypeParamList
	if generic, ok := obj.Type().(interface{ TypeParams() *types.TypeParamList }); ok {
		params = generic.TypeParams()
	}
	name, t, ref := qualified(obj), instance(obj), p.ref(obj)+arguments(params)
	p.use(name, params, "var _ %s", ref)
	switch under := t.Underlying().(type) {
	case *types.Struct:
		if types.Comparable(t) {
			p.use(name+"'s comparison", params, "var v %s; _ = v == v", ref)
		}
	case *types.Interface:
		if !p.promise.onlyConnects(obj) && len(p.promise.members(obj)) == under.NumMethods() {
			p.use(name+"'s implementations", params, "var v %s; var _ %s = v", p.text(under), ref)
		}
	default:
		p.use(name+"'s underlying type", params, "_ = (*%s)(new(%s))", p.text(under), ref)
	}
	for _, m := range p.promise.members(obj) {
		member, value := name+"."+m.Name(), "new("+ref+")"
		if _, isField := m.(*types.Var); isField {
			p.use(member, params, "v := %[1]s; var _ *%[3]s = &v.%[2]s; _ = %[4]s{%[2]s: v.%[2]s}", value, m.Name(), p.text(m.Type()), ref)
			continue
		}
		if types.NewMethodSet(t).Lookup(nil, m.Name()) != nil {
			value = "func() (v " + ref + ") { return }()" // it has no address, so a pointer's method does not count
		}
		p.use(member, params, "var _ %s = %s.%s", p.text(m.Type()), value, m.Name())
	}
	for _, iface := range p.promise.connectorsOf(obj) {
		if slices.Contains(p.promise.objects, iface) {
			p.use(name+" as "+qualified(iface), params, "var _ %s = new(%s)", p.ref(iface), ref)
		}
	}
}

// use adds a function with these type parameters, whose body is formatted from the rest.
func (p *program) use(name string, params *types.TypeParamList, format string, args ...any) {
	var list []string
	for param := range params.TypeParams() {
		list = append(list, param.Obj().Name()+" "+p.text(param.Constraint()))
	}
	p.uses = append(p.uses, use{name, "func _" + bracketed(list) + "() { " + fmt.Sprintf(format, args...) + " }"})
}

func arguments(params *types.TypeParamList) string {
	var list []string
	for param := range params.TypeParams() {
		list = append(list, param.Obj().Name())
	}
	return bracketed(list)
}

func bracketed(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return "[" + strings.Join(list, ", ") + "]"
}

func (p *program) ref(obj types.Object) string {
	return p.importName(obj.Pkg().Path()) + "." + obj.Name()
}

func (p *program) importName(path string) string {
	if p.imports[path] == "" {
		p.imports[path] = fmt.Sprint("p", len(p.imports))
	}
	return p.imports[path]
}

func (p *program) importPaths() []string { return slices.Sorted(maps.Keys(p.imports)) }

var qualifiedType = regexp.MustCompile(`<(\S+?)>\.(\w+)`)

// text writes t as a program outside the module would. A signature loses its type parameters.
func (p *program) text(t types.Type) string {
	if sig, ok := t.(*types.Signature); ok {
		t = types.NewSignatureType(nil, nil, nil, sig.Params(), sig.Results(), sig.Variadic())
	}
	written := types.TypeString(t, func(pkg *types.Package) string { return "<" + pkg.Path() + ">" })
	return qualifiedType.ReplaceAllStringFunc(written, func(s string) string {
		m := qualifiedType.FindStringSubmatch(s)
		for defined, public := range p.promise.names {
			if defined.Pkg().Path() == m[1] && defined.Name() == m[2] {
				return p.ref(public)
			}
		}
		return p.importName(m[1]) + "." + m[2]
	})
}

// A breakage is a promised name that a program cannot use as before.
type breakage struct{ name, why string }

type importer map[string]*types.Package

func (i importer) Import(path string) (*types.Package, error) {
	if i[path] == nil {
		return nil, errors.New("there is no such package")
	}
	return i[path], nil
}

// check type-checks the program against current, which has each of its imports.
func (p *program) check(current importer) (broken []breakage, _ error) {
	var source strings.Builder
	source.WriteString("package program")
	for _, path := range p.importPaths() {
		fmt.Fprintf(&source, "; import %s %q", p.imports[path], path)
	}
	const firstUse = 2 // its line
	for _, u := range p.uses {
		source.WriteString("\n" + u.code)
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "program.go", source.String(), 0)
	if err != nil {
		return nil, fmt.Errorf("the program that uses the promised names: %w", err)
	}
	cfg := types.Config{Importer: current, Error: func(err error) {
		e, _ := errors.AsType[types.Error](err)
		b := breakage{"its packages", e.Msg}
		if line := files.Position(e.Pos).Line; line >= firstUse {
			b.name = p.uses[line-firstUse].name
		}
		if len(broken) == 0 || broken[len(broken)-1].name != b.name {
			broken = append(broken, b)
		}
	}}
	_, _ = cfg.Check("program", files, []*ast.File{file}, nil) // cfg.Error has had every error
	return broken, nil
}

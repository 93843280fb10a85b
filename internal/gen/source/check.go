package source

import (
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/packages"
)

// typeCheck reads imports from the build cache, and checks only declarations.
func typeCheck(cfg *packages.Config, pkgs []*Package) error {
	var paths []string
	for _, p := range pkgs {
		for _, file := range p.files {
			for _, spec := range file.Imports {
				if path := importPath(spec); loadable(path) {
					paths = append(paths, path)
				}
			}
		}
	}
	slices.Sort(paths)
	imports := map[string]*packages.Package{}
	if len(paths) > 0 {
		cfg.Mode = packages.NeedName | packages.NeedImports | packages.NeedTypes
		loaded, err := packages.Load(cfg, slices.Compact(paths)...)
		if err != nil {
			return fmt.Errorf("load imports: %w", err)
		}
		for _, l := range loaded {
			imports[l.PkgPath] = l
		}
	}
	for _, p := range pkgs {
		if !p.unparsed {
			p.check(imports)
		}
	}
	return nil
}

func importPath(spec *ast.ImportSpec) string {
	path, _ := strconv.Unquote(spec.Path.Value) // the parser checked it
	return path
}

// loadable keeps out what the go command would take for a pattern or a flag.
func loadable(path string) bool {
	return path != "" && path != "C" && !strings.Contains(path, "...") && !strings.ContainsAny(path, "=@") &&
		!strings.ContainsAny(path[:1], "-./") && !slices.Contains([]string{"all", "std", "cmd", "tool", "work"}, path)
}

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

func (p *Package) check(imports map[string]*packages.Package) {
	p.Info = &types.Info{Defs: map[*ast.Ident]types.Object{}, Scopes: map[ast.Node]*types.Scope{}}
	p.importErrs = map[string]error{}
	cfg := types.Config{
		IgnoreFuncBodies: true,
		FakeImportC:      true,
		Importer: importerFunc(func(path string) (*types.Package, error) {
			l := imports[path]
			if l != nil && l.Name != "" && l.Types != nil {
				return l.Types, nil
			}
			err := errors.New("no such package")
			if l != nil && len(l.Errors) > 0 {
				err = errors.New(strings.Join(strings.Fields(l.Errors[0].Msg), " "))
			}
			p.importErrs[path] = err
			return nil, err
		}),
		Error: func(err error) {
			if e, ok := errors.AsType[types.Error](err); ok {
				p.typeErrors = append(p.typeErrors, e)
			}
		},
	}
	p.Types, _ = cfg.Check(p.Path, p.Fset, p.files, p.Info) // its error is among typeErrors
}

// WhyInvalid explains an invalid type in the declaration at pos.
func (p *Package) WhyInvalid(pos token.Pos) string {
	at := p.Position(pos)
	for _, e := range p.typeErrors {
		if near := p.Position(e.Pos); near.Filename == at.Filename && near.Line == at.Line && e.Pos >= pos {
			return e.Msg
		}
	}
	for _, file := range p.files {
		for _, spec := range file.Imports {
			if err := p.importErrs[importPath(spec)]; err != nil && file.FileStart <= pos && pos < file.FileEnd {
				return fmt.Sprintf("cannot import %s: %v", spec.Path.Value, err)
			}
		}
	}
	return "see what `go build` says of it"
}

package source

import (
	"go/ast"
	"go/token"

	"github.com/postroom/postroom/internal/gen/directive"
)

// Names returns where the user declares each name that generated code must not: package-level
// names, imports, and methods as "Type.Method". Tests and files for other platforms count too.
func (p *Package) Names() map[string]token.Pos {
	names := map[string]token.Pos{}
	for _, files := range [][]*ast.File{p.others, p.files} {
		for _, file := range files {
			if file.Name.Name == p.Name {
				addDeclared(names, file)
			}
		}
	}
	return names
}

// Imported returns the names that the user's files import. No package-level name may equal one.
func (p *Package) Imported() map[string]token.Pos {
	names := map[string]token.Pos{}
	for _, file := range p.files {
		if scope := p.Info.Scopes[file]; scope != nil {
			for _, name := range scope.Names() {
				names[name] = file.Package
			}
		}
	}
	return names
}

func addDeclared(names map[string]token.Pos, file *ast.File) {
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			names[receiver(decl)+decl.Name.Name] = decl.Name.Pos()
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					names[spec.Name.Name] = spec.Name.Pos()
				case *ast.ValueSpec:
					for _, name := range spec.Names {
						names[name.Name] = name.Pos()
					}
				}
			}
		}
	}
}

// receiver returns "Type." for a method, and "" for a function.
func receiver(decl *ast.FuncDecl) (prefix string) {
	if decl.Recv == nil || len(decl.Recv.List) == 0 {
		return ""
	}
	ast.Inspect(decl.Recv.List[0].Type, func(n ast.Node) bool {
		if name, ok := n.(*ast.Ident); ok && prefix == "" {
			prefix = name.Name + "."
		}
		return true
	})
	return prefix
}

// Doc returns the comment on the package's type or field whose name is at pos.
func (p *Package) Doc(pos token.Pos) string {
	if p.docs == nil {
		p.docs = map[token.Pos]string{}
		for _, file := range p.files {
			ast.Inspect(file, p.addDocs)
		}
	}
	return p.docs[pos]
}

func (p *Package) addDocs(n ast.Node) bool {
	switch n := n.(type) {
	case *ast.FuncDecl:
		return false
	case *ast.GenDecl:
		for _, spec := range n.Specs {
			if spec, ok := spec.(*ast.TypeSpec); ok {
				outer := n.Doc
				if len(n.Specs) > 1 {
					outer = nil
				}
				p.docs[spec.Name.Pos()] = directive.Doc(spec.Doc, outer, spec.Comment)
			}
		}
	case *ast.Field:
		for _, name := range n.Names {
			p.docs[name.Pos()] = directive.Doc(n.Doc, n.Comment)
		}
	}
	return true
}

// PackageDoc returns the package's comment.
func (p *Package) PackageDoc() string {
	var groups []*ast.CommentGroup
	for _, file := range p.files {
		if !ast.IsGenerated(file) {
			groups = append(groups, file.Doc)
		}
	}
	return directive.Doc(groups...)
}

package source

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/directive"
)

// A Folder is what a new file must know of the package that it joins.
type Folder struct {
	// Name is the package's, or empty if the folder has no Go file yet.
	Name string
	// Declared has the package-level names, and Upgraded the types that upgrade functions take.
	Declared, Upgraded map[string]bool
}

// Survey reads the Go files in dir, but for the generator's own and the one named except. It forgives all errors in them.
func Survey(dir, except string) (Folder, error) {
	p := &Package{Dir: dir, Fset: token.NewFileSet()}
	found := Folder{Declared: map[string]bool{}, Upgraded: map[string]bool{}}
	names, err := p.fileNames()
	if err != nil {
		return found, err
	}
	for _, name := range names {
		if filepath.Ext(name) != ".go" || name == CodeFile || name == except || name[0] == '.' || name[0] == '_' {
			continue
		}
		file, err := parser.ParseFile(p.Fset, filepath.Join(dir, name), nil, parser.ParseComments|parser.SkipObjectResolution)
		if file == nil {
			return found, err
		}
		p.files = append(p.files, file)
		if built, _ := build.Default.MatchFile(dir, name); built && (p.Name == "" || !strings.HasSuffix(name, "_test.go")) {
			p.Name = strings.TrimSuffix(file.Name.Name, "_test")
		}
		sites, _ := directive.Find(p.Fset, file, &diag.List{})
		for _, site := range sites {
			if site.Func != nil {
				found.addInputs(site.Func.Recv, site.Func.Type.Params)
			}
		}
	}
	found.Name = p.Name
	for name := range p.Names() {
		found.Declared[name] = true
	}
	return found, nil
}

func (f *Folder) addInputs(lists ...*ast.FieldList) {
	for _, list := range lists {
		for i := 0; list != nil && i < len(list.List); i++ {
			for n := range ast.Preorder(list.List[i].Type) {
				if name, ok := n.(*ast.Ident); ok {
					f.Upgraded[name.Name] = true
				}
			}
		}
	}
}

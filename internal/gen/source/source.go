// Package source finds, parses and type-checks the packages that declare events.
//
// It never reads the old output as Go, and forgives type errors, since the package
// may use names that are yet to be generated.
package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/directive"
)

// The files that the generator keeps in a package's folder.
const (
	CodeFile     = "outbox_gen.go"
	ContractFile = "outbox_contract.json"
	AsyncAPIFile = "outbox_asyncapi.json"
)

// A Package has directives, or had them when it was last generated.
type Package struct {
	Dir, Path, Name string
	Fset            *token.FileSet
	Sites           []directive.Site
	// Faulty is set if a problem was reported, and Partial if Sites may lack an event because of it.
	Faulty, Partial bool
	// Types is nil if a file does not parse.
	Types *types.Package
	Info  *types.Info

	overlay    map[string][]byte
	files      []*ast.File // those that are built
	others     []*ast.File // tests, and those that build constraints leave out
	unparsed   bool
	docs       map[token.Pos]string
	typeErrors []types.Error
	importErrs map[string]error
}

// Load returns the packages that patterns match from dir, leaving out those with nothing to generate.
// overlay has files, by absolute path, that are read in place of what the disk has or lacks.
func Load(ctx context.Context, dir string, patterns []string, overlay map[string][]byte, problems *diag.List) ([]*Package, error) {
	cfg := &packages.Config{Context: ctx, Dir: dir, Mode: packages.NeedName | packages.NeedFiles, Fset: token.NewFileSet(), Overlay: overlay}
	listed, err := packages.Load(cfg, patterns...)
	if err != nil {
		return nil, fmt.Errorf("list packages (outboxgen runs inside a module): %w", err)
	}
	slices.SortFunc(listed, func(a, b *packages.Package) int { return strings.Compare(a.ID, b.ID) })
	var pkgs []*Package
	for _, l := range listed {
		if l.Dir == "" || len(l.GoFiles)+len(l.IgnoredFiles) == 0 {
			if len(l.Errors) > 0 {
				return nil, errors.New(l.Errors[0].Msg)
			}
			continue
		}
		p := &Package{Dir: l.Dir, Path: l.PkgPath, Name: l.Name, Fset: cfg.Fset, overlay: overlay}
		wanted, err := p.parse(l.GoFiles, problems)
		if err != nil {
			return nil, err
		}
		if wanted {
			pkgs = append(pkgs, p)
		}
	}
	cfg.Overlay = nil // with one, imports would be read from source and not from the build cache
	return pkgs, typeCheck(cfg, pkgs)
}

func (p *Package) parse(built []string, problems *diag.List) (wanted bool, err error) {
	names, err := p.fileNames()
	if err != nil {
		return false, err
	}
	var syntax scanner.ErrorList
	before := problems.Errors()
	for _, name := range names {
		wanted = wanted || name == CodeFile || name == ContractFile
		// The go command does not see files that start with a dot or an underscore.
		if filepath.Ext(name) != ".go" || name == CodeFile || name[0] == '.' || name[0] == '_' {
			continue
		}
		path := filepath.Join(p.Dir, name)
		src, err := p.ReadFile(name)
		if err != nil {
			return false, err
		}
		file, err := parser.ParseFile(p.Fset, path, src, parser.ParseComments|parser.SkipObjectResolution)
		if !slices.Contains(built, path) {
			p.others = append(p.others, file)
			sites, _ := directive.Find(p.Fset, file, problems)
			for _, site := range sites {
				p.Partial = true
				problems.Errorf(site.Pos, "outbox:%s has no effect in a test file, or in one that build constraints leave out; move it to an ordinary file", site.Verb)
			}
			continue
		}
		if list, ok := errors.AsType[scanner.ErrorList](err); ok {
			syntax = append(syntax, list...)
			// The parser may have stopped before the comments. NUL is how UTF-16 looks.
			wanted = wanted || bytes.Contains(bytes.ReplaceAll(src, []byte{0}, nil), []byte("outbox:"))
			continue
		}
		sites, lost := directive.Find(p.Fset, file, problems)
		p.files, p.Sites, p.Partial = append(p.files, file), append(p.Sites, sites...), p.Partial || lost
	}
	if !wanted && len(p.Sites) == 0 && problems.Errors() == before {
		return false, nil
	}
	for _, e := range syntax {
		problems.Errorf(e.Pos, "%s", e.Msg)
	}
	p.unparsed = len(syntax) > 0
	for i, file := range p.files {
		if i == 0 {
			p.Name = file.Name.Name // the old output may have another
		} else if file.Name.Name != p.Name {
			problems.Errorf(p.Position(file.Name.Pos()), "package %s shares its folder with package %s; use one name", file.Name.Name, p.Name)
			p.unparsed = true
		}
	}
	p.Faulty = problems.Errors() > before
	return true, nil
}

func (p *Package) fileNames() ([]string, error) {
	entries, err := os.ReadDir(p.Dir)
	var names []string
	for _, entry := range entries {
		if !entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	for path := range p.overlay {
		if filepath.Dir(path) == p.Dir {
			names = append(names, filepath.Base(path))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// ReadFile reads a file in the package's folder.
func (p *Package) ReadFile(name string) ([]byte, error) {
	path := filepath.Join(p.Dir, name)
	if content, ok := p.overlay[path]; ok {
		return content, nil
	}
	return os.ReadFile(path)
}

// Position resolves pos.
func (p *Package) Position(pos token.Pos) token.Position { return p.Fset.Position(pos) }

// File returns the start of a file in the package's folder.
func (p *Package) File(name string) token.Position {
	return token.Position{Filename: filepath.Join(p.Dir, name), Line: 1, Column: 1}
}

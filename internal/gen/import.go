package gen

import (
	"cmp"
	"context"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/importer"
	"github.com/postroom/postroom/internal/gen/source"
	"github.com/postroom/postroom/internal/wire/textfile"
)

// ImportConfig says what one import does.
type ImportConfig struct {
	importer.Options
	// Dir is the package's folder, and File is absolute or starts from there.
	Dir, File string
	// As starts the names of the files that are written. Empty means the name of File.
	As string
	// Package names the package, if the folder has none yet. Empty means the folder's name.
	Package        string
	AcceptBreaking bool
}

// Import writes the types for another team's file, and generates the package. Unless its error is nil, it has changed no file.
func Import(ctx context.Context, cfg ImportConfig) ([]importer.Event, []diag.Problem, error) {
	im := &importRun{cfg: cfg, run: run{Config: Config{Dir: cfg.Dir, Patterns: []string{"."}, AcceptBreaking: cfg.AcceptBreaking}}}
	err := im.all(ctx)
	if err != nil || im.result == nil {
		return nil, im.located(), err
	}
	return im.result.Events, im.located(), nil
}

type importRun struct {
	run
	cfg    ImportConfig
	code   *file
	result *importer.Result
}

func (im *importRun) all(ctx context.Context) error {
	path := im.cfg.File
	if !filepath.IsAbs(path) {
		path = filepath.Join(im.Dir, path)
	}
	target, err := im.target(path)
	if err != nil {
		return err
	}
	if im.result, err = importer.Import(path, im.cfg.Options, target, &im.problems); err != nil {
		return err
	}
	if im.problems.Errors() > 0 {
		return ErrProblems
	}
	if err := im.planFiles(target); err != nil {
		return err
	}
	return im.run.all(ctx)
}

// target looks at the package, and at what an earlier import has left there.
func (im *importRun) target(path string) (importer.Target, error) {
	t := importer.Target{Stem: cmp.Or(im.cfg.As, importer.StemOf(path)), Source: filepath.ToSlash(path)}
	if rel, err := filepath.Rel(im.Dir, path); err == nil {
		t.Source = filepath.ToSlash(rel)
	}
	if strings.HasPrefix(t.Stem, "outbox") { // the generator's own files start so
		t.Stem = "their_" + t.Stem
	}
	im.code = &file{name: t.Stem + importer.Suffix + ".go"}
	if err := im.code.read(filepath.Join(im.Dir, im.code.name)); err != nil {
		return t, err
	}
	pos := token.Position{Filename: im.code.path}
	old, _ := textfile.Decode(im.code.old) // what is not text was not written here
	switch from, ours := importer.SourceOf(old); {
	case len(im.code.old) == 0:
	case !ours:
		im.problems.Errorf(pos, "outboxgen did not write this file, and will not overwrite it; give the import another name with --as NAME")
	case from != t.Source && im.cfg.As == "":
		im.problems.Errorf(pos, "this file was imported from %q; keep both with --as NAME, or replace it with --as %s", from, t.Stem)
	}
	found, err := source.Survey(im.Dir, im.code.name)
	t.Declared, t.Upgraded = found.Declared, found.Upgraded
	if found.Name != "" && im.cfg.Package != "" && found.Name != im.cfg.Package {
		return t, fmt.Errorf("--package is %s, but this folder has package %s", im.cfg.Package, found.Name)
	}
	t.Package = cmp.Or(found.Name, im.cfg.Package, packageOf(old), packageFor(im.Dir))
	return t, err
}

func packageOf(code []byte) string {
	if parsed, err := parser.ParseFile(token.NewFileSet(), "", code, parser.PackageClauseOnly); err == nil {
		return parsed.Name.Name
	}
	return ""
}

// packageFor names the package of an empty folder.
func packageFor(dir string) string {
	name := strings.ReplaceAll(importer.FileWord(filepath.Base(dir)), "_", "")
	if !token.IsIdentifier(name) || name == "main" {
		return "events"
	}
	return name
}

var schemaOption = regexp.MustCompile(`(?m)^//outbox:event .* schema=(\w+\.avsc)\r?$`)

// planFiles adds the import's own files to the changes, and shows them to the generator.
func (im *importRun) planFiles(target importer.Target) error {
	wanted := maps.Clone(im.result.Schemas)
	owned := map[string]bool{}
	for _, m := range schemaOption.FindAllSubmatch(im.code.old, -1) {
		if name := string(m[1]); strings.HasPrefix(name, target.Stem+importer.Suffix) {
			if owned[name] = true; wanted[name] == nil {
				wanted[name] = nil // so that it is removed
			}
		}
	}
	im.code.want = im.result.Code
	files := []*file{im.code}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		f := &file{name: name, want: wanted[name]}
		if err := f.read(filepath.Join(im.Dir, name)); err != nil {
			return err
		}
		if f.old != nil && !owned[name] && f.staleness() != "" {
			im.problems.Errorf(token.Position{Filename: f.path}, "this import did not write this file, and will not overwrite it; delete it, or give the import another name with --as NAME")
		}
		files = append(files, f)
	}
	im.overlay = map[string][]byte{}
	for _, f := range files {
		if f.want != nil {
			im.overlay[f.path] = f.want
		}
		if f.staleness() != "" {
			im.changes = append(im.changes, f)
		}
	}
	return nil
}

// located moves each problem in the new code, which the user may never see, to the message that the code came from.
func (im *importRun) located() []diag.Problem {
	problems := im.problems.Sorted()
	if im.result == nil {
		return problems
	}
	fset := token.NewFileSet()
	parsed, err := parser.ParseFile(fset, "", im.result.Code, parser.ParseComments)
	if err != nil {
		return problems
	}
	for i, p := range problems {
		if p.Pos.Filename != im.code.path || p.Pos.Line == 0 {
			continue
		}
		for _, decl := range parsed.Decls {
			if fset.Position(decl.End()).Line < p.Pos.Line {
				continue
			}
			if d, ok := decl.(*ast.GenDecl); ok && d.Tok == token.TYPE {
				name := d.Specs[0].(*ast.TypeSpec).Name.Name
				if at := slices.IndexFunc(im.result.Events, func(e importer.Event) bool { return e.GoName == name }); at >= 0 {
					problems[i].Pos = im.result.Events[at].Pos
				}
			}
			break
		}
	}
	return problems
}

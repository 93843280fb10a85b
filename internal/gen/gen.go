// Package gen is outboxgen: it turns //outbox:event directives into Go code, a contract snapshot
// and an AsyncAPI document.
//
// Package source loads the user's code, directive reads its comments, and model and shape work
// out the events, and schema their schemas for a registry. Packages code, contract and asyncapi each write one file from those.
package gen

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/asyncapi"
	"github.com/postroom/postroom/internal/gen/code"
	"github.com/postroom/postroom/internal/gen/contract"
	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/schema"
	"github.com/postroom/postroom/internal/gen/source"
)

// Config says what one run does.
type Config struct {
	// Dir is where Patterns start from. Empty means the working directory.
	Dir      string
	Patterns []string
	// Check writes nothing, and makes a problem of each file that would change.
	Check bool
	// AcceptBreaking makes notes of breaking changes, and records the new contract.
	AcceptBreaking bool

	// overlay holds files that an import is about to write, by path.
	overlay map[string][]byte
}

// ErrProblems is the error of a run that some of its problems made fail.
var ErrProblems = errors.New("the packages have problems")

// Run returns every problem in the packages. Unless its error is nil, it has changed no file.
func Run(ctx context.Context, cfg Config) ([]diag.Problem, error) {
	r := &run{Config: cfg}
	err := r.all(ctx)
	return r.problems.Sorted(), err
}

type run struct {
	Config
	problems diag.List
	packages []*model.Package
	changes  []*file
}

func (r *run) all(ctx context.Context) error {
	pkgs, err := source.Load(ctx, r.Dir, r.Patterns, r.overlay, &r.problems)
	if err != nil {
		return err
	}
	if len(pkgs) == 0 {
		return fmt.Errorf("no events in %s; put a line such as `//outbox:event order.placed topic=orders` above a struct", strings.Join(r.Patterns, " "))
	}
	for _, src := range pkgs {
		if src.Types == nil {
			continue
		}
		if err := r.plan(src); err != nil {
			return err
		}
	}
	if r.problems.Errors() > 0 {
		return ErrProblems
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return apply(r.changes)
}

// plan adds one package's problems and changes.
func (r *run) plan(src *source.Package) error {
	before := r.problems.Errors()
	pkg := model.Build(src, &r.problems)
	schema.Build(pkg, &r.problems)
	r.packages = append(r.packages, pkg)
	goFile, snapshot, document := &file{name: source.CodeFile}, &file{name: source.ContractFile}, &file{name: source.AsyncAPIFile}
	files := []*file{goFile, document, snapshot}
	for _, f := range files {
		if err := f.read(filepath.Join(src.Dir, f.name)); err != nil {
			return err
		}
	}
	if handWritten(goFile.old) {
		goFile.old = nil
		r.problems.Errorf(src.File(goFile.name), "outboxgen did not write this file, and will not overwrite it; rename or delete it")
	}
	old := r.guard(pkg, snapshot, goFile.old != nil || document.old != nil)
	if src.Faulty || r.problems.Errors() > before {
		return nil
	}
	if len(pkg.Events) > 0 {
		var errs [3]error
		goFile.want, errs[0] = code.Render(pkg, &r.problems)
		snapshot.want, errs[1] = contract.Render(pkg, old)
		if own := pkg.Published(); len(own.Events) > 0 {
			document.want, errs[2] = asyncapi.Render(own)
		}
		if err := errors.Join(errs[:]...); err != nil {
			return err
		}
	} else if len(src.Sites) > 0 {
		r.problems.Errorf(src.Sites[0].Pos, "outbox:%s has no effect, as this package declares no event; remove it", src.Sites[0].Verb)
	}
	schemas, err := schemaFiles(pkg)
	if err != nil {
		return err
	}
	for _, f := range append(files, schemas...) {
		if state := f.staleness(); state != "" && r.Check {
			r.problems.Errorf(src.File(f.name), "STALE: this file is %s; run outboxgen and commit the result", state)
		} else if state != "" {
			r.changes = append(r.changes, f)
		}
	}
	return nil
}

// schemaFiles returns those that pkg needs, and those that it has but no longer needs.
func schemaFiles(pkg *model.Package) ([]*file, error) {
	want, err := schema.Files(pkg)
	if err != nil {
		return nil, err
	}
	names, err := pkg.SchemaFiles()
	if err != nil {
		return nil, err
	}
	// Removals come first, in case a file system takes a new name for an old one in another case.
	names = slices.DeleteFunc(names, func(name string) bool { return want[name] != nil })
	var files []*file
	for _, name := range append(names, slices.Sorted(maps.Keys(want))...) {
		f := &file{name: name, want: want[name]}
		if err := f.read(filepath.Join(pkg.Dir, name)); err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

// guard compares pkg with its snapshot, and returns that if it can be read.
func (r *run) guard(pkg *model.Package, snapshot *file, generatedBefore bool) *contract.Snapshot {
	pos := pkg.File(snapshot.name)
	if snapshot.old == nil {
		switch {
		case !generatedBefore:
		case r.AcceptBreaking:
			r.problems.Notef(pos, "starting a new contract, as the old one is missing")
		default:
			r.problems.Errorf(pos, "STALE: this file is missing, so breaking changes would pass; restore it from version control, or start a new contract with outboxgen --accept-breaking")
		}
		return nil
	}
	old, err := contract.Parse(snapshot.old)
	switch {
	case err != nil && r.AcceptBreaking:
		r.problems.Notef(pos, "replacing a contract that cannot be read: %v", err)
	case err != nil:
		r.problems.Errorf(pos, "the contract cannot be read: %v; restore it from version control, or replace it with outboxgen --accept-breaking", err)
	default:
		for _, b := range old.Breaks(pkg) {
			if r.AcceptBreaking {
				r.problems.Notef(b.Pos, "accepted %s: %s", b.Rule, b.What)
			} else {
				r.problems.Errorf(b.Pos, "%s: %s; %s (--accept-breaking overrides)", b.Rule, b.What, b.WayOut)
			}
		}
	}
	return old
}

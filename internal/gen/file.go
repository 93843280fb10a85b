package gen

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/postroom/postroom/internal/gen/code"
	"github.com/postroom/postroom/internal/wire/textfile"
)

// A file is one output. Its content is nil if it does not, or should not, exist.
type file struct {
	name, path string
	old, want  []byte
	staged     string
}

func (f *file) read(path string) (err error) {
	f.path = path
	if f.old, err = os.ReadFile(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// staleness is empty for a file that is as it should be, however Git or an editor has saved it.
func (f *file) staleness() string {
	text, err := textfile.Decode(f.old)
	switch {
	case f.old == nil && f.want != nil:
		return "missing"
	case f.old != nil && f.want == nil:
		return "no longer needed"
	case err != nil, filepath.Ext(f.name) == ".go" && !utf8.Valid(f.old): // the compiler takes no UTF-16
		return "not UTF-8"
	case !bytes.Equal(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), f.want):
		return "out of date"
	}
	return ""
}

// handWritten tells someone's own code from old output, however broken.
func handWritten(src []byte) bool {
	if len(src) == 0 || bytes.Contains(src, []byte(code.Header)) {
		return false
	}
	parsed, err := parser.ParseFile(token.NewFileSet(), "", src, parser.SkipObjectResolution)
	return err == nil && len(parsed.Decls) > 0
}

// apply makes all the changes or none. Whatever can run out of space or rights comes before the first rename.
func apply(files []*file) error {
	defer func() {
		for _, f := range files {
			f.unstage()
		}
	}()
	for _, f := range files {
		if err := f.stage(f.want); err != nil {
			return fmt.Errorf("write %s: %w", f.path, err)
		}
	}
	for i, f := range files {
		if err := f.commit(); err != nil {
			return errors.Join(fmt.Errorf("write %s: %w", f.path, err), undo(files[:i]))
		}
	}
	return nil
}

func undo(files []*file) (failed error) {
	for _, f := range files {
		err := f.stage(f.old)
		if err == nil {
			err = f.commit()
		}
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("restore %s: %w", f.path, err))
		}
	}
	return failed
}

// stage writes content beside the file, under a name that the go command ignores.
func (f *file) stage(content []byte) error {
	if content == nil {
		return nil
	}
	f.staged = filepath.Join(filepath.Dir(f.path), "."+f.name+"."+rand.Text())
	return os.WriteFile(f.staged, content, 0o666)
}

// commit puts what was staged in place. If nothing was, it removes the file.
func (f *file) commit() error {
	if f.staged == "" {
		return os.Remove(f.path)
	}
	if err := os.Rename(f.staged, f.path); err != nil {
		return err
	}
	f.staged = ""
	return nil
}

func (f *file) unstage() {
	if f.staged != "" {
		_ = os.Remove(f.staged) // it may never have been made
	}
}

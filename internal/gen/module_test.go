package gen

import (
	"bytes"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

// A module is a user's, in a temporary folder. It requires this checkout.
type module struct {
	testing.TB
	dir string
}

func newModule(t testing.TB) module {
	t.Helper()
	m := module{t, t.TempDir()}
	root, err := filepath.Abs("../..")
	m.must(err)
	own := module{t, root}
	const path = "github.com/postroom/postroom"
	m.write("go.mod", strings.Replace(own.read("go.mod"), "module "+path, "module example.com/app", 1)+
		"\nrequire "+path+" v0.0.0\nreplace "+path+" => "+strconv.Quote(root)+"\n")
	m.write("go.sum", own.read("go.sum"))
	return m
}

func (m module) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m module) path(name string) string { return filepath.Join(m.dir, name) }

func (m module) write(name, content string) {
	m.Helper()
	m.must(os.MkdirAll(filepath.Dir(m.path(name)), 0o777))
	m.must(os.WriteFile(m.path(name), []byte(content), 0o666))
}

func (m module) read(name string) string {
	m.Helper()
	content, err := os.ReadFile(m.path(name))
	m.must(err)
	return string(content)
}

// files returns everything in the module.
func (m module) files() map[string]string {
	m.Helper()
	files := map[string]string{}
	m.must(fs.WalkDir(os.DirFS(m.dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[name] = m.read(name)
		}
		return err
	}))
	return files
}

// outboxgen returns what the command printed, and fails the test on another exit status.
func (m module) outboxgen(status int, args ...string) string {
	m.Helper()
	var out bytes.Buffer
	if got := Main(m.Context(), m.dir, args, &out, &out); got != status {
		m.Fatalf("outboxgen %s: exit status %d, want %d\n%s", strings.Join(args, " "), got, status, &out)
	}
	return filepath.ToSlash(out.String())
}

// build returns the compiler's complaints.
func (m module) build(pattern string) string {
	m.Helper()
	cmd := exec.CommandContext(m.Context(), "go", "build", pattern)
	cmd.Dir = m.dir
	out, err := cmd.CombinedOutput()
	if err == nil {
		return ""
	}
	return string(out) + err.Error()
}

func (m module) contains(text string, parts ...string) {
	m.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			m.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// An archive holds sources, and a last file named "want" with what outboxgen prints for them.
type archive struct {
	*txtar.Archive
	path string
}

func (m module) archive(name string) archive {
	m.Helper()
	path := filepath.Join("testdata", name)
	a, err := txtar.ParseFile(path)
	m.must(err)
	return archive{a, path}
}

func (m module) expect(a archive, got string) {
	m.Helper()
	want := &a.Files[len(a.Files)-1]
	if *update {
		want.Data = []byte(got)
		m.must(os.WriteFile(a.path, txtar.Format(a.Archive), 0o666))
	}
	if got != string(want.Data) {
		m.Errorf("the output differs from that in %s; see how with -update and git diff:\n%s", a.path, got)
	}
}

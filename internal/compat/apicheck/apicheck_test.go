package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"testing"
)

const released = `
func New(cfg Config, wire Wire) (*Box, error) { return nil, nil }
func Declare[T any](name string) *Op[T]        { return nil }
func Helper()                                  {}

var ErrGone error

type Config struct {
	Size     int
	Observer Observer
	Ledger   Ledger
}
type Observer interface{ Saw(Event) }
type Ledger interface{ Take() }
type Event struct{ Level Level }
type Level string

const Low Level = "low"

type Box struct{}

func (*Box) Put(Header) {}
func (Box) Dial() *Dialer { return nil }

type Header struct{ Name string }
type Op[T any] struct{}

func (*Op[U]) Do(U) {}

type Wire interface{ Open() Session }
type Session interface{ Send() }
type Dialer struct{}

func (*Dialer) Open() Session { return nil }
`

func compile(t *testing.T, path, source string, imports importer) *types.Package {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := (&types.Config{Importer: imports}).Check(path, files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return pkg
}

func TestOnlyAChangeToWhatTheManualShowsOrNeedsBreaks(t *testing.T) {
	inner := importer{"m/internal/inner": compile(t, "m/internal/inner", "package inner; type Header struct{ Name string }", nil)}
	build := func(t *testing.T, source string) *types.Package {
		return compile(t, "m/box", `package box; import "m/internal/inner"; var _ inner.Header`+source, inner)
	}
	p := writeProgram(release{[]*types.Package{build(t, released)}, []string{"box.New", "box.Declare", "ErrGone", "Observer", "Open"}})
	for name, c := range map[string]struct {
		edits  []string
		broken string
	}{
		"no change":                   {},
		"a new field":                 {edits: []string{"Size     int", "Size, More int"}},
		"a type behind an alias":      {edits: []string{"type Header struct{ Name string }", "type Header = inner.Header"}},
		"a function that is unshown":  {edits: []string{"Helper", "helper"}},
		"an interface's unshown type": {edits: []string{"Session", "session", "Open", "Begin"}},
		"an unshown interface field":  {edits: []string{"Ledger", "ledger"}},

		"a shown function":          {[]string{"func New(", "func Make("}, "box.New"},
		"a parameter":               {[]string{"name string", "name []byte"}, "box.Declare"},
		"a constraint":              {[]string{"Declare[T any]", "Declare[T comparable]"}, "box.Declare"},
		"a name with no package":    {[]string{"ErrGone", "errGone"}, "box.ErrGone"},
		"a field":                   {[]string{"Size ", "size "}, "box.Config.Size"},
		"a field's type":            {[]string{"Size     int", "Size int64"}, "box.Config.Size"},
		"a method":                  {[]string{"Put(", "put("}, "box.Box.Put"},
		"a receiver":                {[]string{"(Box) Dial", "(*Box) Dial"}, "box.Box.Dial"},
		"a generic type's method":   {[]string{"Do(U)", "Do(*U)"}, "box.Op.Do"},
		"a needed type's field":     {[]string{"Name string", "Title string"}, "box.Header.Name"},
		"a needed constant":         {[]string{`"low"`, `"lo"`}, "box.Low's value"},
		"a method for users to add": {[]string{"Saw(Event)", "Saw(Event); Close()"}, "box.Observer's implementations"},
		"an implementation":         {[]string{"(*Dialer) Open", "(*Dialer) Begin"}, "box.Dialer as box.Wire"},
	} {
		t.Run(name, func(t *testing.T) {
			broken, err := p.check(importer{"m/box": build(t, strings.NewReplacer(c.edits...).Replace(released))})
			if err != nil {
				t.Fatal(err)
			}
			if c.broken == "" && len(broken) > 0 || c.broken != "" && !slices.ContainsFunc(broken, func(b breakage) bool { return b.name == c.broken }) {
				t.Errorf("broken: %q, want %q", broken, c.broken)
			}
		})
	}
}

package gen

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

// TestRoundTrip_VerdictsAgreeWithEncodingJSON makes random events. The generator must refuse just those
// of which a filled value does not come back from the default codec.
func TestRoundTrip_VerdictsAgreeWithEncodingJSON(t *testing.T) {
	t.Parallel()
	const count = 400
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	const head = `package main
import ("encoding/json"; "fmt"; "math/big"; "time"; "github.com/google/uuid")
var _ = []any{json.Valid, fmt.Sprint, big.NewInt, time.Now, uuid.New}
`
	var sources, values []string
	owner := slices.Repeat([]int{-1}, 1+strings.Count(head, "\n")) // by line
	for i := range count {
		g := &randomTypes{Rand: random, prefix: fmt.Sprintf("E%d", i)}
		body := g.structure(2)
		if g.IntN(8) == 0 {
			body = g.of("", "= ") + g.of(body, g.withMethods("T", true))
		}
		fmt.Fprintf(&g.src, "//outbox:event e%d topic=t\ntype E%[1]d %s\n", i, body)
		sources, values = append(sources, g.src.String()), append(values, fmt.Sprintf("new(E%d)", i))
		owner = append(owner, slices.Repeat([]int{i}, strings.Count(g.src.String(), "\n"))...)
	}
	m := newModule(t)
	program, err := os.ReadFile("testdata/roundtrip/main.go")
	m.must(err)
	m.write("main.go", string(program))
	m.write("events.go", head+strings.Join(sources, "")+"var events = []any{"+strings.Join(values, ", ")+"}\n")

	cmd := exec.CommandContext(t.Context(), "go", "run", "-gcflags=-N -l", ".")
	cmd.Dir, cmd.Stderr = m.dir, t.Output()
	cmd.Env = append(cmd.Environ(), "GOGC=400") // which saves the compiler a third of its time
	out, err := cmd.Output()
	m.must(err)
	outcomes := strings.Split(strings.TrimSpace(string(out)), "\n")
	problems, err := Run(t.Context(), Config{Dir: m.dir, Patterns: []string{"."}, Check: true})
	if !errors.Is(err, ErrProblems) || len(outcomes) != count {
		t.Fatalf("%v, and %d outcomes", err, len(outcomes))
	}
	refusals := map[int]string{}
	for _, p := range problems {
		if !p.Note {
			refusals[owner[p.Pos.Line]] += p.Text + "\n"
		}
	}
	for i, outcome := range outcomes {
		if (outcome == "ok") != (refusals[i] == "") {
			t.Errorf("%sencoding/json: %s\nthe generator: %s", sources[i], outcome, refusals[i])
		}
	}
	if n := len(refusals); n < count/4 || n > count*3/4 {
		t.Errorf("%d of %d events were refused, so one verdict is hardly tried", n, count)
	}
}

// randomTypes writes the declarations that one event needs.
type randomTypes struct {
	*rand.Rand
	prefix   string
	declared int
	structs  []string // to embed again
	src      strings.Builder
}

func (g *randomTypes) of(choices ...string) string { return choices[g.IntN(len(choices))] }

// declare names a type. The name is exported if its initial is.
func (g *randomTypes) declare(initial, rest string) string {
	g.declared++
	name := fmt.Sprintf("%s%s_%d", initial, g.prefix, g.declared)
	fmt.Fprintf(&g.src, "type %s %s\n", name, rest)
	return name
}

func (g *randomTypes) value(depth int) string {
	n := g.IntN(20)
	if depth == 0 {
		n = g.IntN(9)
	}
	switch {
	case n < 4:
		return g.of("int", "string", "bool", "float64", "uint8", "[]byte", "[2]byte", "any", "time.Time", "time.Duration",
			"json.Number", "json.RawMessage", "uuid.UUID", "big.Int", "map[string]struct{}")
	case n < 8:
		return g.withMethods("T", false)
	case n < 9:
		return g.of("chan int", "func()", "complex128", "fmt.Stringer", "error", "struct{ state int }", "int", "time.Time", "string")
	case n < 12:
		return g.of("*", "[]", "[1]") + g.value(depth-1)
	case n < 15:
		return "map[" + g.key() + "]" + g.value(depth-1)
	case n < 17:
		return g.declare("T", g.of("", "", "= ")+g.value(depth-1))
	case n < 18:
		return g.declare("T", "[P any] "+g.of("struct{ V P }", "[]P", "map[string]P", "= map[int]P", "struct{ V *P }")) + "[" + g.value(depth-1) + "]"
	case n < 19:
		return g.structure(depth - 1)
	}
	return g.declare("T", g.structure(depth-1))
}

func (g *randomTypes) key() string {
	switch g.IntN(8) {
	case 0:
		return g.of("float64", "bool", "any", "[1]int", "*time.Time", "time.Time", "uuid.UUID", "struct{ time.Time }", "uint8")
	case 1, 2, 3:
		return g.withMethods("T", false)
	}
	return g.of("string", "int")
}

// withMethods declares a type that holds one number, and gives it some of the four methods.
func (g *randomTypes) withMethods(initial string, onlyStruct bool) string {
	forms := []struct{ underlying, get, set string }{
		{"struct{ N int }", "v.N", "{n}"},
		{"struct{ state int }", "v.state", "{n}"},
		{"struct{ time.Time }", "int(v.Unix())", "{time.Unix(int64(n), 0).UTC()}"},
		{"int", "int(v)", "(n)"},
		{"uint8", "int(v)", "(n)"},
		{"string", "number(string(v))", "(fmt.Sprint(n))"},
	}
	if onlyStruct {
		forms = forms[:3]
	}
	form := forms[g.IntN(len(forms))]
	name := g.declare(initial, form.underlying)
	const marshalJSON, unmarshalJSON, marshalText, unmarshalText = 1, 2, 4, 8
	methods := []int{marshalJSON | unmarshalJSON, marshalText | unmarshalText, g.IntN(16), g.IntN(16)}[g.IntN(4)]
	for i, format := range []string{"JSON", "Text"} {
		if methods>>(2*i)&1 != 0 {
			receiver := g.of("(v %s)", "(v %s)", "(p *%s)")
			deref := map[bool]string{true: "v := *p; "}[strings.Contains(receiver, "*")]
			fmt.Fprintf(&g.src, "func "+receiver+" Marshal%s() ([]byte, error) { %sreturn write%[2]s(%[4]s) }\n", name, format, deref, form.get)
		}
		if methods>>(2*i)&2 != 0 {
			read, star := "read"+format, "*"
			if format == "Text" && form.underlying == "string" && methods&marshalText == 0 {
				read = "readDigits" // it only checks the string
			}
			if format == "JSON" && form.underlying == "string" && methods&(marshalJSON|marshalText) == 0 {
				read = "readQuotedDigits"
			}
			if g.IntN(12) == 0 {
				star = ""
			}
			fmt.Fprintf(&g.src, "func (v %s%s) Unmarshal%s(b []byte) error { n, err := %s(b); %[1]sv = %[2]s%[5]s; return err }\n", star, name, format, read, form.set)
		}
	}
	return name
}

// structure returns a struct whose first field is exported or embedded, and not tagged "-".
func (g *randomTypes) structure(depth int) string {
	var fields, embedded []string
	for i, name := range g.Perm(4)[:1+g.IntN(3)] {
		field := []string{"A", "B", "Ab", "AB"}[name] + " "
		tag := g.of("", "", "", "", "", "", "", "A", "a", "B", "-,", "a→b", "\u212a", "k") + g.of("", "", "", "", ",omitempty", ",omitzero", ",string")
		switch {
		case g.IntN(4) == 0:
			t := g.embeddable(depth)
			if slices.Contains(embedded, t) {
				continue
			}
			embedded, field = append(embedded, t), g.of("", "", "*")+t
		case i > 0 && g.IntN(2) == 0:
			field += "int"
		default:
			field += g.value(depth)
		}
		if i > 0 && g.IntN(10) == 0 {
			tag = "-"
		}
		fields = append(fields, fmt.Sprintf("%s `json:%q`", field, tag))
	}
	if len(embedded) == 0 && g.IntN(8) == 0 {
		fields = append(fields, "cache int")
	}
	return "struct{ " + strings.Join(fields, "; ") + " }"
}

func (g *randomTypes) embeddable(depth int) string {
	switch n := g.IntN(8); {
	case n == 0:
		return "time.Time"
	case n == 1 && len(g.structs) > 0:
		return g.of(g.structs...)
	case n < 4 || depth == 0:
		return g.withMethods("T", false)
	}
	name := g.declare(g.of("T", "T", "t"), g.structure(depth-1))
	g.structs = append(g.structs, name)
	return name
}

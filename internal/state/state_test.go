package state_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/postroom/postroom/internal/state"
)

// declared returns the values of this package's constants of one type.
func declared(t *testing.T, typeName string) (codes []string) {
	files, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok || len(spec.Values) != 1 {
				continue
			}
			if ident, ok := spec.Type.(*ast.Ident); ok && ident.Name == typeName {
				code, _ := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
				codes = append(codes, code)
			}
		}
	}
	return codes
}

func TestEveryCodeHasItsWords(t *testing.T) {
	described := map[string][]string{}
	add := func(typeName, code string, words ...string) {
		described[typeName] = append(described[typeName], code)
		if slices.Contains(words, "") {
			t.Errorf("%s %s lacks some of its words", typeName, code)
		}
	}
	for _, kind := range state.Kinds {
		add("Kind", string(kind.Code), kind.Label, kind.Noun, kind.AlertNoun, kind.NamedBy)
		for _, reason := range kind.Reasons {
			add("Reason", string(reason.Code), reason.Headline, reason.Advice)
		}
	}
	for _, s := range state.States {
		add("State", string(s.Code), s.Label)
	}
	for _, action := range state.Actions {
		add("Action", string(action.Code), action.Label, action.Done, action.Effect)
	}
	for typeName, rows := range described {
		constants := declared(t, typeName)
		slices.Sort(constants)
		slices.Sort(rows)
		if !slices.Equal(constants, rows) {
			t.Errorf("%s has the constants\n%s\nand rows for\n%s", typeName, constants, rows)
		}
	}
}

func TestCodesOfALaterReleaseStillGetWords(t *testing.T) {
	if got := state.KindParked.Reason("bad_tenant"); got.Headline != "Bad tenant" || got.Advice == "" {
		t.Errorf("got %+v", got)
	}
	if got := state.KindParked.Reason("").Headline; got != "Parked message" {
		t.Errorf("a case with no reason is headed %q", got)
	}
}

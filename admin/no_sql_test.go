package admin_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A statement has one of these words, and runs through one of these functions.
var (
	namesTable = regexp.MustCompile(`(?i:from|join|into|update)\s+postroom\.\w+|\b(SELECT|INSERT|UPDATE|DELETE|WHERE)\b`)
	runsSQL    = regexp.MustCompile(`^(session\.(All|One|Optional|Exec)|cases\.(Table|Few|LatestEvents)|\w*\.(Exec|Query|QueryRow|Get|Select)Context)$`)
)

func TestAdminLeavesSQLToTheStores(t *testing.T) {
	t.Parallel()
	positions := token.NewFileSet()
	for _, name := range must(filepath.Glob("*.go"))(t) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(positions, name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			var found string
			switch n := node.(type) {
			case *ast.BasicLit:
				if n.Value != `"SELECT"` { // the name of a privilege
					found = namesTable.FindString(n.Value)
				}
			case *ast.SelectorExpr:
				var owner string
				if ident, ok := n.X.(*ast.Ident); ok {
					owner = ident.Name
				}
				found = runsSQL.FindString(owner + "." + n.Sel.Name)
			}
			if found != "" {
				t.Errorf("%s: %s belongs in the store that owns the table", positions.Position(node.Pos()), found)
			}
		}
	}
}

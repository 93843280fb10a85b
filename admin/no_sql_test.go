package admin_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// runsSQL matches the functions that take a statement.
var runsSQL = regexp.MustCompile(`^(session\.(All|One|Optional|Exec)|cases\.(Table|Few|LatestEvents)|\w*\.(Exec|Query|QueryRow|Get|Select)Context)$`)

// tableNames matches postroom.NAME for each table that a migration creates.
func tableNames(t *testing.T) *regexp.Regexp {
	var names []string
	create := regexp.MustCompile(`CREATE (?:UNLOGGED )?TABLE postroom\.(\w+)`)
	for _, file := range must(filepath.Glob("../migrations/sql/*.up.sql"))(t) {
		for _, match := range create.FindAllSubmatch(must(os.ReadFile(file))(t), -1) {
			names = append(names, string(match[1]))
		}
	}
	if !slices.Contains(names, "parked") {
		t.Fatalf("the migrations create only %q", names)
	}
	return regexp.MustCompile(`\bpostroom\.(` + strings.Join(names, "|") + `)\b`)
}

func TestAdminLeavesSQLToTheStores(t *testing.T) {
	t.Parallel()
	namesTable := tableNames(t)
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
				found = namesTable.FindString(n.Value)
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

package directive

import (
	"go/ast"
	"go/token"
	"regexp"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
)

// A Site is a directive and what it is on. Just one of Type, Func and Field is set, or none for API.
type Site struct {
	*Directive
	Type  *ast.TypeSpec
	Func  *ast.FuncDecl
	Field *ast.Field
}

var places = map[string]string{
	Event:     "directly above one package-level type, with no blank line between",
	Upgrade:   "directly above a function or method, with no blank line between",
	Schema:    "directly above a package-level type or one of its fields",
	Format:    "directly above a package-level type; a field takes a tag, such as outbox:\"decimal(12,2)\"",
	RoundTrip: "directly above a package-level type or one of its fields",
}

// Find returns the directives of file in order, and reports those that are in the wrong place.
// lost is set if it left out one that may have been an event.
func Find(fset *token.FileSet, file *ast.File, problems *diag.List) (sites []Site, lost bool) {
	owners := commentOwners(file)
	for _, group := range file.Comments {
		var event *Directive
		var strays []token.Position
		eachLine(fset, group, func(line string, pos token.Position) {
			d := Parse(line, pos, problems)
			if d == nil {
				lost = lost || Is(line)
				if IsStrayOption(line) {
					strays = append(strays, pos)
				}
				return
			}
			if d.Verb == Event {
				event = d
			}
			site := owners[group]
			site.Directive = d
			switch {
			case d.Verb == API:
				sites = append(sites, Site{Directive: d})
			case site.Type != nil && d.Verb != Upgrade, site.Func != nil && d.Verb == Upgrade, site.Field != nil && (d.Verb == Schema || d.Verb == RoundTrip):
				sites = append(sites, site)
			default:
				lost = lost || d.Verb == Event
				problems.Errorf(d.Pos, "outbox:%s has no effect here; put it %s", d.Verb, places[d.Verb])
			}
		})
		for _, pos := range strays {
			if event != nil {
				problems.Errorf(pos, "a directive is one line; move these options to the outbox:event line")
				event.Faulty = true
			}
		}
	}
	return sites, lost
}

func commentOwners(file *ast.File) map[*ast.CommentGroup]Site {
	owners := map[*ast.CommentGroup]Site{}
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			owners[decl.Doc] = Site{Func: decl}
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				spec, ok := spec.(*ast.TypeSpec)
				if !ok {
					continue
				}
				if len(decl.Specs) == 1 {
					owners[decl.Doc] = Site{Type: spec}
				}
				owners[spec.Doc], owners[spec.Comment] = Site{Type: spec}, Site{Type: spec}
				ast.Inspect(spec.Type, func(n ast.Node) bool {
					if field, ok := n.(*ast.Field); ok {
						owners[field.Doc], owners[field.Comment] = Site{Field: field}, Site{Field: field}
					}
					return true
				})
			}
		}
	}
	return owners
}

// eachLine yields the lines of both kinds of comment, without their markers.
func eachLine(fset *token.FileSet, group *ast.CommentGroup, yield func(string, token.Position)) {
	for _, c := range group.List {
		pos := fset.Position(c.Pos())
		pos.Column += 2
		text := c.Text[2:]
		if c.Text[1] == '*' {
			text = strings.TrimSuffix(text, "*/")
		}
		for line := range strings.SplitSeq(text, "\n") {
			yield(line, pos)
			pos.Line, pos.Column = pos.Line+1, 1
		}
	}
}

var blankLines = regexp.MustCompile(`\n{3,}`)

// Doc returns the text of the first comment that has any, without directives.
func Doc(groups ...*ast.CommentGroup) string {
	for _, group := range groups {
		var b strings.Builder
		for line := range strings.Lines(group.Text()) {
			if !Is(line) && !strings.HasPrefix(line, "nolint") {
				b.WriteString(line)
			}
		}
		if doc := strings.TrimSpace(blankLines.ReplaceAllString(b.String(), "\n\n")); doc != "" {
			return doc
		}
	}
	return ""
}

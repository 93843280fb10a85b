// Package diag collects the generator's findings, so that one run reports them all.
package diag

import (
	"cmp"
	"fmt"
	"go/token"
	"slices"
	"strings"
)

// A Problem is one finding, with the way out in its text.
type Problem struct {
	Pos token.Position
	// Note is set if the problem does not fail the run.
	Note bool
	Text string
}

func (p Problem) String() string {
	kind := ""
	if p.Note {
		kind = "note: "
	}
	return fmt.Sprintf("%s:%d:%d: %s%s", p.Pos.Filename, max(p.Pos.Line, 1), max(p.Pos.Column, 1), kind, p.Text)
}

// A List gathers problems. The zero value is empty.
type List struct {
	problems []Problem
	errors   int
}

// Errorf adds a problem that fails the run.
func (l *List) Errorf(pos token.Position, format string, args ...any) {
	l.problems = append(l.problems, Problem{Pos: pos, Text: fmt.Sprintf(format, args...)})
	l.errors++
}

// Notef adds a problem that does not.
func (l *List) Notef(pos token.Position, format string, args ...any) {
	l.problems = append(l.problems, Problem{Pos: pos, Note: true, Text: fmt.Sprintf(format, args...)})
}

// Errors counts the calls of Errorf.
func (l *List) Errors() int { return l.errors }

// Sorted returns each problem once, by position.
func (l *List) Sorted() []Problem {
	sorted := slices.Clone(l.problems)
	slices.SortFunc(sorted, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Pos.Filename, b.Pos.Filename), cmp.Compare(a.Pos.Line, b.Pos.Line),
			cmp.Compare(a.Pos.Column, b.Pos.Column), cmp.Compare(a.Text, b.Text))
	})
	return slices.Compact(sorted)
}

// Nearest returns the choice that word is probably a misspelling of, or "".
func Nearest(word string, choices []string) string {
	best, limit := "", min(1+len(word)/4, 3)+1
	for _, choice := range choices {
		if d := distance(fold(word), fold(choice)); d < limit {
			best, limit = choice, d
		}
	}
	return best
}

// Hint ends a message about an unknown word with the nearest choice, or else with a list of them.
func Hint(word string, choices []string) string {
	const listed = 12
	switch near := Nearest(word, choices); {
	case near != "":
		return "; did you mean " + near + "?"
	case len(choices) == 0:
		return ""
	case len(choices) > listed:
		return "; use one of " + strings.Join(choices[:listed], ", ") + ", ..."
	}
	return "; use one of " + strings.Join(choices, ", ")
}

var separators = strings.NewReplacer("_", "", "-", "")

func fold(s string) []rune { return []rune(separators.Replace(strings.ToLower(s))) }

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b []rune) int {
	before, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := range a {
		row[0] = i + 1
		for j := range b {
			cost := 1
			if a[i] == b[j] {
				cost = 0
			}
			row[j+1] = min(row[j]+1, last[j+1]+1, last[j]+cost)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], before[j-1]+1)
			}
		}
		before, last, row = last, row, before
	}
	return last[len(b)]
}

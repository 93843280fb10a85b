package importer

import (
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/postroom/postroom/internal/gen/directive"
	"github.com/postroom/postroom/internal/wire/text"
)

const (
	commentWidth = 110
	maxComment   = 4000
)

// comment writes a stranger's text so that it is nothing but text to the compiler, gofmt, linters and the generator.
func comment(g *jen.Group, doc string) {
	blank := false
	for line := range strings.Lines(text.Storable(strings.TrimSpace(doc), maxComment)) {
		wrapped := wrap(strings.Fields(line))
		if wrapped == nil && !blank {
			g.Comment("//")
		}
		blank = wrapped == nil
		for _, line := range wrapped {
			if line = text.Printable(line); speaksToTools(line) {
				line = "> " + line
			}
			g.Comment("// " + line)
		}
	}
}

func wrap(words []string) (lines []string) {
	for _, word := range words {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= commentWidth {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// speaksToTools reports whether a line would still be obeyed after "// ". The space already stops //go: and //line.
func speaksToTools(line string) bool {
	lower := strings.ToLower(strings.TrimLeft(line, "/ "))
	for _, start := range []string{"+", "nolint", "lint:", "#nosec", "go:", "code generated"} {
		if strings.HasPrefix(lower, start) {
			return true
		}
	}
	return directive.Is(" "+line) || directive.Is(line) || directive.IsStrayOption(line)
}

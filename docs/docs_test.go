// Package docs checks the manual against the code.
package docs

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the snippets from the code")

func read(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Error(err)
	}
	return string(b)
}

func pages(t *testing.T) []string {
	found, err := filepath.Glob("*.md")
	if err != nil || len(found) == 0 {
		t.Fatalf("no pages: %v", err)
	}
	return append(found, "../README.md", "../CONTRIBUTING.md")
}

var snippet = regexp.MustCompile("(?ms)^(<!-- snippet: (\\S+) (\\S+) -->\n+```\\w*\n)(.*?)^```$")

// region returns the lines between a file's markers, without their common indentation or nested markers.
func region(t *testing.T, file, name string) string {
	m := regexp.MustCompile(`(?ms)^(\t*)// snippet: ` + regexp.QuoteMeta(name) + `\n(.*?)^\t*// snippet: end$`).FindStringSubmatch(read(t, "../"+file))
	if m == nil {
		t.Errorf("%s has no snippet %s", file, name)
		return ""
	}
	var out strings.Builder
	for line := range strings.Lines(strings.Trim(m[2], "\n") + "\n") {
		if !strings.Contains(line, "// snippet: ") {
			out.WriteString(strings.TrimPrefix(line, m[1]))
		}
	}
	return out.String()
}

func TestSnippetsAreCutFromCompiledCode(t *testing.T) {
	for _, page := range pages(t) {
		before := read(t, page)
		after := snippet.ReplaceAllStringFunc(before, func(block string) string {
			m := snippet.FindStringSubmatch(block)
			return m[1] + region(t, m[2], m[3]) + "```"
		})
		switch {
		case after == before:
		case !*update:
			t.Errorf("%s quotes code that has changed; run go test ./docs -update", page)
		default:
			if err := os.WriteFile(page, []byte(after), 0o644); err != nil {
				t.Error(err)
			}
		}
	}
}

var (
	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```$")
	inlineCode  = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s#]*)(?:#([^)\s]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func hasAnchor(text, anchor string) bool {
	for _, h := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestLinksLeadSomewhere(t *testing.T) {
	linked := map[string]bool{}
	for _, page := range pages(t) {
		prose := inlineCode.ReplaceAllString(codeBlock.ReplaceAllString(read(t, page), ""), "")
		for _, m := range link.FindAllStringSubmatch(prose, -1) {
			target := page
			if strings.Contains(m[1], "://") {
				continue
			} else if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			linked[filepath.Base(target)] = linked[filepath.Base(target)] || target != page
			if _, err := os.Stat(target); err != nil || m[2] != "" && !hasAnchor(read(t, target), m[2]) {
				t.Errorf("%s: the link %s leads nowhere", page, m[0][1:])
			}
		}
	}
	for _, page := range pages(t) {
		if name := filepath.Base(page); !linked[name] && name != "README.md" {
			t.Errorf("no page links to %s", page)
		}
	}
}

func TestNamedTestsExist(t *testing.T) {
	declared, name := map[string]bool{}, regexp.MustCompile(`func (Test\w+)\(`)
	err := filepath.WalkDir("..", func(path string, _ os.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			for _, m := range name.FindAllStringSubmatch(read(t, path), -1) {
				declared[m[1]] = true
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range pages(t) {
		for _, m := range regexp.MustCompile("`(Test[A-Z]\\w+)`").FindAllStringSubmatch(read(t, page), -1) {
			if !declared[m[1]] {
				t.Errorf("%s names %s, which does not exist", page, m[1])
			}
		}
	}
}

func TestSchemaPageNamesEveryTable(t *testing.T) {
	files, err := filepath.Glob("../migrations/sql/*.up.sql")
	if err != nil || len(files) == 0 {
		t.Fatalf("no migrations: %v", err)
	}
	var created, named []string
	for _, file := range files {
		for _, m := range regexp.MustCompile(`CREATE (?:UNLOGGED )?TABLE postroom\.(\w+) \(`).FindAllStringSubmatch(read(t, file), -1) {
			created = append(created, "`"+m[1]+"`")
		}
	}
	for _, m := range regexp.MustCompile("(?m)^\\| \\w+ \\| (`.*`) \\| ").FindAllStringSubmatch(read(t, "schema.md"), -1) {
		named = append(named, strings.Split(m[1], ", ")...)
	}
	slices.Sort(created)
	slices.Sort(named)
	if !slices.Equal(created, named) {
		t.Errorf("the migrations create\n%s\nand schema.md names\n%s", created, named)
	}
}

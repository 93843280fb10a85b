package report

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// WriteDocs merges a result into the JSON file beside a page, and from that file redraws the chart
// and rewrites the page between each <!-- bench: NAME --> and the next <!-- bench: end -->.
func WriteDocs(path string, result Result) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	base := strings.TrimSuffix(path, filepath.Ext(path))
	results, err := MergeInto(base+".json", result)
	if err != nil {
		return err
	}
	page := string(content)
	for name, body := range sections(results, filepath.Base(base)+".svg") {
		if page, err = fill(page, name, body); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return errors.Join(os.WriteFile(base+".svg", []byte(chart(results)), 0o644), os.WriteFile(path, []byte(page), 0o644))
}

func sections(results []Result, chartFile string) map[string]string {
	all := map[string]string{
		"summary":      fmt.Sprintf("![Postroom beside its peers; the tables below have the figures](%s)\n\n%s", chartFile, summary(results)),
		"sizing":       sizing(results),
		"fleet-sizing": fleetSizing(sheetOf(results, "fleet")),
	}
	for _, r := range results {
		var parts []string
		for _, t := range r.tables() {
			parts = append(parts, t.markdown())
		}
		all[r.Suite] = strings.Join(parts, "\n")
	}
	return all
}

func summary(results []Result) string {
	var origins, missed []string
	suites := map[string][]string{}
	for _, r := range results {
		origin := fmt.Sprintf("%s, on %s: %s", r.basis(), r.Date, r.Machine)
		if suites[origin] == nil {
			origins = append(origins, origin)
		}
		suites[origin] = append(suites[origin], "`"+r.Suite+"`")
		if slices.ContainsFunc(r.Targets, func(t Target) bool { return !t.Met }) {
			missed = append(missed, "`"+r.Suite+"`")
		}
	}
	out := Tally(results)
	if len(missed) > 0 {
		out += " The misses are in " + strings.Join(missed, ", ") + "."
	}
	out += "\n\n"
	for _, origin := range origins {
		out += fmt.Sprintf("- %s: %s.\n", strings.Join(suites[origin], ", "), origin)
	}
	return out
}

func fill(page, name, body string) (string, error) {
	start, end := "<!-- bench: "+name+" -->\n", "<!-- bench: end -->"
	before, rest, found := strings.Cut(page, start)
	old, after, ended := strings.Cut(rest, end)
	if !found || !ended || strings.Contains(old, "<!-- bench:") {
		return "", fmt.Errorf("add the line %s and, after it, %s", strings.TrimSpace(start), end)
	}
	if body != "" {
		body = "\n" + body + "\n"
	}
	return before + start + body + end + after, nil
}

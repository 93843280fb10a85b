package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// number gives three significant digits, with commas between thousands.
func number(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	s := strconv.FormatFloat(rounded, 'f', -1, 64)
	if rounded >= 1000 && !math.IsInf(v, 0) {
		for i := len(s) - 3; i > 0; i -= 3 {
			s = s[:i] + "," + s[i:]
		}
	}
	return s
}

// A table's first row is its header.
type table [][]string

func (t table) text() string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	for _, row := range t {
		fmt.Fprintf(w, "  %s\n", strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder cannot fail
	return out.String()
}

func (t table) markdown() string {
	var out strings.Builder
	for i, row := range t {
		fmt.Fprintf(&out, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&out, "|---|%s\n", strings.Repeat("--:|", len(row)-1))
		}
	}
	return out.String()
}

func (s *Sheet) tables() []table {
	var rows, columns []string
	notes := table{{"Size", "Figure"}}
	for _, f := range s.Figures {
		if f.Row == "" {
			notes = append(notes, []string{f.Column, number(f.Value)})
			continue
		}
		if !slices.Contains(rows, f.Row) {
			rows = append(rows, f.Row)
		}
		if !slices.Contains(columns, f.Column) {
			columns = append(columns, f.Column)
		}
	}
	figures := table{append([]string{""}, columns...)}
	for _, row := range rows {
		cells := []string{row}
		for _, column := range columns {
			cell := ""
			if v, ok := s.lookup(row, column); ok {
				cell = number(v)
			}
			cells = append(cells, cell)
		}
		figures = append(figures, cells)
	}
	targets := table{{"Target", "Figure", "Limit", "Result"}}
	for _, t := range s.Targets {
		limit, verdict := "≥ ", "MISSED"
		if t.AtMost {
			limit = "≤ "
		}
		if t.Met {
			verdict = "met"
		}
		targets = append(targets, []string{t.Name, number(t.Value), limit + number(t.Limit), verdict})
	}
	return slices.DeleteFunc([]table{figures, notes, targets}, func(t table) bool { return len(t) == 1 })
}

func (r Result) basis() string {
	switch {
	case r.Short:
		return "a short run, whose figures mean nothing"
	case r.Runs == 1:
		return "one run"
	}
	return fmt.Sprintf("medians of %d runs", r.Runs)
}

// Text renders the result for a terminal.
func (r Result) Text() string {
	if r.Error != "" {
		return fmt.Sprintf("%s: FAILED after %d s: %s\n", r.Suite, r.Seconds, r.Error)
	}
	parts := []string{fmt.Sprintf("%s: %s (%s; %d s)\n", r.Suite, r.Title, r.basis(), r.Seconds)}
	for _, t := range r.tables() {
		parts = append(parts, t.text())
	}
	return strings.Join(parts, "\n")
}

// Tally counts the targets that were met.
func Tally(results []Result) string {
	met, all := 0, 0
	for _, r := range results {
		for _, t := range r.Targets {
			if all++; t.Met {
				met++
			}
		}
	}
	return fmt.Sprintf("%d of %d targets met.", met, all)
}

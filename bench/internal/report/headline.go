package report

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// A cell names a figure of a suite.
type cell struct{ row, column string }

// headlines are the rows of the README's table. Each %s is one of the cells.
var headlines = []struct {
	suite, format string
	cells         []cell
}{
	{"inbox", "From Kafka to a committed effect | %s/s on pgx, %s on sqlx | %s for a hand-tuned loop on pgx",
		[]cell{{PgxForm, Rate}, {DefaultForm, Rate}, {TunedLoop, Rate}}},
	{"inbox", "The same, many messages to a commit | %s/s with shared commits, %s with a batch handler |",
		[]cell{{SharedForm, Rate}, {BatchForm, Rate}}},
	{"path", "The whole path | %s/s on pgx, %s on sqlx | %s for Debezium and that loop",
		[]cell{{PostroomPgx, Rate}, {Postroom, Rate}, {DebeziumLoop, Rate}}},
	{"path", "Its median latency at 500/s | %s ms on pgx, %s on sqlx | %s ms for Debezium and that loop",
		[]cell{{PostroomPgx, MedianOffered}, {Postroom, MedianOffered}, {DebeziumLoop, MedianOffered}}},
	{"operations", "Outside calls that return at once | %s/s on pgx, %s on sqlx | %s for a hand-written worker that keeps no history",
		[]cell{{PostroomPgx, Operations}, {Postroom, Operations}, {HandWritten, Operations}}},
	{"drain", "Draining a backlog | %s messages/s in %s MiB | Debezium %s in %s MiB; a hand-written relay %s",
		[]cell{{Postroom, Rate}, {Postroom, PeakMemory}, {Debezium, Rate}, {Debezium, PeakMemory}, {HandWritten, Rate}}},
	{"latency", "Median from enqueue to Kafka's consumer, at 10/s | %s ms | Debezium %s; a hand-written relay %s",
		[]cell{{Postroom, MedianSlow}, {Debezium, MedianSlow}, {HandWritten, MedianSlow}}},
}

// headline leaves out a row that lacks a figure.
func headline(results []Result) string {
	var out strings.Builder
	out.WriteString("| | Postroom | Others |\n|---|---|---|\n")
	for _, h := range headlines {
		figures := make([]any, len(h.cells))
		for i, c := range h.cells {
			if v, ok := sheetOf(results, h.suite).lookup(c.row, c.column); ok {
				figures[i] = number(v)
			}
		}
		if !slices.Contains(figures, nil) {
			fmt.Fprintf(&out, "| "+h.format+" |\n", figures...)
		}
	}
	return out.String() + "\n[Performance](docs/performance.md) has the method and every figure. " + Tally(results) + "\n"
}

// WriteHeadline rewrites a README's table from saved results.
func WriteHeadline(readme, saved string) error {
	results, err := Load(saved)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(readme)
	if err != nil {
		return err
	}
	page, err := fill(string(content), "headline", headline(results))
	if err != nil {
		return fmt.Errorf("%s: %w", readme, err)
	}
	return os.WriteFile(readme, []byte(page), 0o644)
}

package report

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNumber(t *testing.T) {
	for v, want := range map[float64]string{0: "0", 0.12345: "0.123", 3.5: "3.5", 999.6: "1,000", 148_499: "148,000", 1e7: "10,000,000"} {
		if got := number(v); got != want {
			t.Errorf("number(%v) = %s, want %s", v, got, want)
		}
	}
}

func TestMedian_JudgesTheMedianRatio(t *testing.T) {
	runs := make([]Sheet, 3)
	for i, v := range []float64{9, 1, 4} {
		runs[i].Add(Postroom, Rate, v)
		runs[i].AtLeast("high", v, 5)
		runs[i].AtMost("low", v, 4)
	}
	got := Median(runs)
	if got.Value(Postroom, Rate) != 4 || got.Targets[0].Met || !got.Targets[1].Met {
		t.Errorf("got %+v", got)
	}
}

func TestWriteDocs_MergesSuitesAndWorksOutSizes(t *testing.T) {
	page, err := os.ReadFile("../../../docs/performance.md")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "page.md")
	if err := os.WriteFile(path, page, 0o600); err != nil {
		t.Fatal(err)
	}
	var stale, drain, enqueue, inbox, stored Sheet
	stale.Add("Stale row", Rate, 1)
	drain.Add(Postroom, Rate, 150_000)
	drain.AtLeast("Ratio", 4, 5)
	for _, note := range []string{TableBytes, WALBytes, RecordBytes} {
		drain.Note(note, 500)
	}
	enqueue.Add(RelayRunning, GoCommits, 5000)
	for _, form := range []string{DefaultForm, SharedForm, BatchForm} {
		inbox.Add(form, Rate, 20_000)
	}
	stored.Note(IDBytes("time-ordered"), 100)
	for _, r := range []Result{
		{Suite: "drain", Sheet: stale}, {Suite: "enqueue", Sheet: enqueue}, {Suite: "inbox", Sheet: inbox},
		{Suite: "drain", Sheet: drain}, {Suite: "stored", Sheet: stored},
	} {
		if err := WriteDocs(path, r); err != nil {
			t.Fatal(err)
		}
	}
	page, _ = os.ReadFile(path)
	for _, want := range []string{
		"| Postroom | 150,000 |", "| Ratio | 4 | ≥ 5 | MISSED |", "| Relay running | 5,000 |", "0 of 1 targets met. The misses are in `drain`.",
		"half the drain | 2 | 14 |", "half the commits from Go | 40 | 400 |", "1,209,600 | 12.1 | 121 |", "3 copies | 13 | 130 |",
	} {
		if !strings.Contains(string(page), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if strings.Contains(string(page), "Stale row") {
		t.Error("the page keeps a replaced result")
	}
	var svg struct {
		Rects []struct{} `xml:"rect"`
	}
	drawn, _ := os.ReadFile(filepath.Join(dir, "page.svg"))
	if err := xml.Unmarshal(drawn, &svg); err != nil || len(svg.Rects) != 5 {
		t.Errorf("want a background and four bars, got %d: %v", len(svg.Rects), err)
	}
}

func TestFleetSizing(t *testing.T) {
	var s Sheet
	if got := fleetSizing(&s); got != "" {
		t.Errorf("without figures it gives %s", got)
	}
	for name, v := range map[string]float64{Outboxes: 500, Databases: 20, IdleCommits: 10, BusyConnections: 8} {
		s.Note(name, v)
	}
	s.Add(Fleet, Drain, 50_000)
	s.Add(Fleet, PeakMemory, 128)
	s.Add(Fleet, RelayCPU, 3)
	for _, want := range []string{
		"measured | 400 | 400 |", "each group | 40 | 80 |", "peak memory | 5 | 10 |", "in the drain | 0 | 6 |", "databases | 1,600 | 6,400 |", "idle fleet | 400 | 400 |",
	} {
		if got := fleetSizing(&s); !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, got)
		}
	}
}

func TestFill_RefusesBrokenMarkers(t *testing.T) {
	for _, page := range []string{"", "<!-- bench: a -->\ntext", "<!-- bench: a -->\ntext\n<!-- bench: b -->\n<!-- bench: end -->"} {
		if _, err := fill(page, "a", "new"); err == nil {
			t.Errorf("filled %q", page)
		}
	}
}

func TestHeadline_TheReadmeHasTheSavedFigures(t *testing.T) {
	results, err := Load("../../../docs/performance.json")
	if err != nil {
		t.Fatal(err)
	}
	readme, err := os.ReadFile("../../../README.md")
	if want := headline(results); err != nil || !strings.Contains(string(readme), want) {
		t.Errorf("run go run -C bench . --load ../docs/performance.json --write-docs; the README lacks (%v)\n%s", err, want)
	}
}

func TestHeadline_ShowsOnlyWholeRows(t *testing.T) {
	for i, h := range headlines {
		var s Sheet
		for n, c := range h.cells {
			before := headline([]Result{{Suite: h.suite, Sheet: s}})
			s.Add(c.row, c.column, 1000)
			after := headline([]Result{{Suite: h.suite, Sheet: s}})
			if last := n == len(h.cells)-1; last == (before == after) || strings.Contains(after, "%") {
				t.Errorf("row %d with %d figures gives\n%s", i, n+1, after)
			}
		}
	}
}

package main

import (
	"os"
	"strings"
	"testing"
)

func TestChecker_FindsWrongResults(t *testing.T) {
	l := makeLoad("t", shape{bytes: 32, keys: 2, topics: 1})
	for want, arrivals := range map[string][]int{
		"":                  {1, 0, 3, 2},
		"arrived twice":     {0, 1, 0},
		"without message 1": {0, 3},
		"never sent":        {4},
	} {
		c, got := l.checker(4, true), ""
		for _, n := range arrivals {
			m := l.message(n)
			if err := c.check(m.Key, m.Payload); err != nil {
				got = err.Error()
			}
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%v gave %q, want %q", arrivals, got, want)
		}
	}
	m := l.message(0)
	if l.checker(1, true).check([]byte("key-1"), m.Payload) == nil {
		t.Error("a wrong key passed")
	}
	m.Payload[len(m.Payload)-1]++
	if l.checker(1, true).check(m.Key, m.Payload) == nil {
		t.Error("a changed payload passed")
	}
}

func TestSummarize(t *testing.T) {
	var ms []float64
	for v := 200; v > 0; v-- {
		ms = append(ms, float64(v))
	}
	if got := summarize(ms); got != (delays{100, 198}) {
		t.Errorf("got %+v", got)
	}
}

func TestDocs_HaveAPlaceForEachSuite(t *testing.T) {
	page, err := os.ReadFile(defaultDocs)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range suites {
		if !strings.Contains(string(page), "<!-- bench: "+s.name+" -->\n") {
			t.Errorf("%s has no marker for %s", defaultDocs, s.name)
		}
	}
}

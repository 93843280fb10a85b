//go:build soak

package soak

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
)

// A gauge is something that must not grow.
type gauge struct {
	// floor takes the lowest reading for the level, where work in flight comes and goes but a leak stays.
	floor bool
	name  string
	read  func() float64
	// slack is the growth that is noise, on top of a quarter of the early level.
	slack   float64
	samples []float64
}

// levels compares the part of the run after the warm-up with its end. A level is the upper
// quartile, which follows a sawtooth's peaks but not a single spike.
func (g *gauge) levels() (early, late float64, grew bool) {
	level := func(from, to int) float64 {
		part := slices.Sorted(slices.Values(g.samples[len(g.samples)*from/100 : len(g.samples)*to/100]))
		if g.floor {
			return part[0]
		}
		return part[len(part)*3/4]
	}
	early, late = level(25, 50), level(75, 100)
	return early, late, late > 1.25*early+g.slack
}

func TestOnlyGrowthFails(t *testing.T) {
	for name, c := range map[string]struct {
		at   func(i int) int
		grew bool
	}{
		"flat":     {func(int) int { return 50 }, false},
		"warm-up":  {func(i int) int { return 5 * min(i, 20) }, false},
		"sawtooth": {func(i int) int { return 10 * (i % 12) }, false},
		"leak":     {func(i int) int { return 50 + i }, true},
	} {
		g := gauge{slack: 2}
		for i := range 100 {
			g.samples = append(g.samples, float64(c.at(i)))
		}
		if early, late, grew := g.levels(); grew != c.grew {
			t.Errorf("%s: from %v to %v, grew is %v", name, early, late, grew)
		}
	}
}

// A subject is a process under watch. Its name is also its connections' application_name.
type subject struct {
	name, listen string
	pid          int
}

func (s subject) gauges(t *testing.T, db *testenv.Database) []*gauge {
	return []*gauge{
		{name: s.name + " memory (MB)", slack: 2, read: func() float64 {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.pid))
			testenv.Must(t, err)
			return numberAfter(t, status, "RssAnon:") / 1024
		}},
		// Each message in flight has four goroutines, and every sample of a part may meet one commit's messages.
		{name: s.name + " goroutines", floor: true, slack: 4 * perCommit, read: func() float64 {
			metrics, err := s.metrics()
			testenv.Must(t, err)
			return numberAfter(t, metrics, "go_goroutines")
		}},
		{name: s.name + " database connections", slack: 4, read: func() float64 {
			return float64(db.Int(`SELECT count(*) FROM pg_stat_activity WHERE application_name = $1`, s.name))
		}},
		{name: s.name + " sockets", slack: 4, read: func() (sockets float64) {
			files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.pid))
			testenv.Must(t, err)
			for _, file := range files {
				if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") {
					sockets++
				}
			}
			return sockets
		}},
	}
}

func (s subject) metrics() ([]byte, error) {
	resp, err := (&http.Client{Timeout: 30 * time.Second}).Get("http://" + s.listen + "/metrics")
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

func numberAfter(t *testing.T, text []byte, name string) float64 {
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == name {
			n, err := strconv.ParseFloat(fields[1], 64)
			testenv.Must(t, err)
			return n
		}
	}
	t.Fatalf("no %s in\n%.500s", name, text)
	return 0
}

// tableGauges takes how many messages one retention holds at the full rate.
func tableGauges(db *testenv.Database, remembered float64) []*gauge {
	count := func(table string) func() float64 {
		return func() float64 { return float64(db.Int(`SELECT count(*) FROM ` + table)) }
	}
	return []*gauge{
		{name: "outbox on disk (MB)", slack: 0.5, read: func() float64 {
			return float64(db.Int(`SELECT pg_total_relation_size($1::regclass)`, db.SQL("postroom.outbox"))) / (1 << 20)
		}},
		{name: "remembered ids", slack: remembered / 2, read: count("postroom.inbox")},
		{name: "parked rows", slack: remembered / 25, read: count("postroom.parked")},
	}
}

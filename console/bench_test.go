package console_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// BenchmarkPages times whole pages, from request to last byte. For the full size:
//
//	POSTROOM_BENCH_ROWS=10000000 go test ./console -run '^$' -bench Pages -timeout 30m
func BenchmarkPages(b *testing.B) {
	rows, err := filler.Rows()
	testenv.Must(b, err)
	_, shop := filled(b, "shop", rows)
	dead, err := shop.Case(b.Context(), filler.DeadRef)
	testenv.Must(b, err)
	for _, page := range [][2]string{
		{"overview", "/"}, {"overview-7d", "/?last=7d"}, {"queue", "/queue"}, {"list", "/list"}, {"cause", "/list?group=" + dead.Group},
		{"list-by-error", "/list?error=no+such+text"}, {"dead-letter", deadPage}, {"held", "/item?ref=" + filler.HeldRef},
		{"operation", "/item?ref=" + filler.OperationRef}, {"conflict", "/item?ref=" + filler.ConflictRef},
		{"search-id", "/search?q=" + filler.DeadID}, {"search-key", "/search?q=" + filler.DeadKey}, {"search-miss", "/search?q=nothing"},
		{"audit", "/audit"}, {"preview-cause", fmt.Sprintf("/confirm?action=%s&group=%s", admin.Redrive, dead.Group)},
		{"preview-all", "/confirm?action=redrive&all=true"},
	} {
		b.Run(page[0], func(b *testing.B) {
			s := open(b, console.Config{}, shop)
			var slowest time.Duration
			for b.Loop() {
				start := time.Now()
				s.get(page[1]).want(200)
				slowest = max(slowest, time.Since(start))
			}
			b.ReportMetric(float64(slowest.Microseconds())/1000, "slowest-ms")
		})
	}
}

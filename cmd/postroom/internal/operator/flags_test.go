package operator

import (
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/wire/duration"
)

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2026-03-01T09:30:00Z", "2026-03-01T09:30:00+23:59", "2026-03-01", "0001-01-01", "90m", "-1h", "2d", "99999d", "2562047h", ""} {
		f.Add(seed)
	}
	now := time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, given string) {
		got, err := duration.ParseTime(given, now)
		if err != nil {
			return
		}
		// The zero time would widen a filter to everything.
		if year := got.UTC().Year(); got.IsZero() || year < 1 || year > 9999 {
			t.Fatalf("%q gives %v", given, got)
		}
		if ago := !strings.Contains(given, "-"); ago && got.After(now) {
			t.Fatalf("%q gives %v, which is in the future", given, got)
		}
	})
}

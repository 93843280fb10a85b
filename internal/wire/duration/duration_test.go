package duration

import (
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	const day = 24 * time.Hour
	for s, want := range map[string]time.Duration{
		"0": 0, "50ms": 50 * time.Millisecond, "7d": 7 * day, "1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour, "0.1d": 144 * time.Minute,
		"2w": 14 * day, "1w1d1s": 8*day + time.Second, "-1d": -day, "99999d": 99999 * day,
	} {
		if got, err := Parse(s); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", s, got, err, want)
		}
	}
	for _, s := range []string{"", "7", "d", ".d", "1.2.3d", "7days", "1ds", "1e3d", "1y", "1d-1h", "999999d"} {
		if got, err := Parse(s); err == nil {
			t.Errorf("%q is %v; want an error", s, got)
		}
	}
}

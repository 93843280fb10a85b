package relay

import (
	"testing"
	"time"
)

func TestPauseYieldsOnlyToABusyDatabase(t *testing.T) {
	t.Parallel()
	const µs, ms = time.Microsecond, time.Millisecond
	for name, c := range map[string]struct {
		reads       []time.Duration // repeated
		rows        int
		least, most time.Duration
	}{
		"near":            {[]time.Duration{200 * µs, 400 * µs}, 1, ms, 2 * ms},
		"in another zone": {[]time.Duration{5000 * µs, 5300 * µs}, 5, ms, 2 * ms},
		"many rows":       {[]time.Duration{200 * µs, 2500 * µs}, 500, 4 * ms, 4 * ms},
		"busy":            {[]time.Duration{300 * µs, 2 * ms, 3 * ms}, 5, 8 * ms, 16 * ms},
		"overloaded":      {[]time.Duration{300 * µs, time.Second, time.Second, time.Second}, 5, mostPause, mostPause},
	} {
		var p pacer
		for i := range 120 {
			p.saw(c.reads[i%len(c.reads)], c.rows)
		}
		if got := p.pause(c.rows); got < c.least || got > c.most {
			t.Errorf("%s: the pause is %v, want %v to %v", name, got, c.least, c.most)
		}
		for range 30 {
			p.saw(c.reads[0], 0)
		}
		if p.saw(time.Minute, 0); p.pause(0) > 4*ms {
			t.Errorf("%s: after quick reads and one stall, the pause is %v", name, p.pause(0))
		}
	}
}

package plan

import (
	"testing"
	"time"
)

func TestThrottleSlowsDownOnlyForAnOverloadedDatabase(t *testing.T) {
	t.Parallel()
	const µs, ms = time.Microsecond, time.Millisecond
	slow := []time.Duration{300 * µs, 6 * ms, 8 * ms, 7 * ms, 9 * ms}
	for name, c := range map[string]struct {
		reads         []time.Duration // repeated
		rows, writers int
		least, most   time.Duration
	}{
		"near":                  {[]time.Duration{200 * µs, 400 * µs}, 1, 1, ms, 2 * ms},
		"in another zone":       {[]time.Duration{5000 * µs, 5300 * µs}, 5, 20, ms, 2 * ms},
		"a large server":        {[]time.Duration{200 * µs, 2500 * µs}, 500, 100, 4 * ms, 4 * ms},
		"busy":                  {[]time.Duration{300 * µs, ms, ms}, 5, 1, 3 * ms / 2, 3 * ms},
		"slow with few writers": {slow, 100, 1, 4 * ms, 4 * ms},
		"overloaded":            {slow, 100, 12, maxDelay, maxDelay},
		"the same, few rows":    {slow, 1, 12, maxRowDelay, maxRowDelay},
	} {
		var p Throttle
		for i := range 120 {
			p.Observe(c.reads[i%len(c.reads)], c.rows, c.writers)
		}
		if got := p.Delay(c.rows); got < c.least || got > c.most {
			t.Errorf("%s: the delay is %v, want %v to %v", name, got, c.least, c.most)
		}
		// The writers are as many as before, and reads are slow only for the caches that the delay cooled.
		for range 30 {
			p.Observe(c.reads[0]+usualJitter/2+p.Delay(100)/coldDivisor+100*rowTime, 100, c.writers)
		}
		if p.Observe(time.Minute, 100, c.writers); p.Delay(100) > maxUsualDelay || p.Overloaded() {
			t.Errorf("%s: after reads that were not kept waiting, and one stall, the delay is %v", name, p.Delay(100))
		}
	}
}

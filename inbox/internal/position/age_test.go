package position

import (
	"testing"
	"time"

	"github.com/postroom/postroom/internal/transport"
)

func TestAgeAt(t *testing.T) {
	stored, loss := &Stored{Position: at(100)}, []time.Time{hour(5)}
	before := func(n int) time.Time { return hour(n).Add(-time.Microsecond) }
	for name, c := range map[string]struct {
		stored *Stored
		reason Reason
		past   Past
		want   Age
	}{
		"a new topic, long after a loss":    {nil, First, Past{Began: hour(4), Losses: loss}, Age{0, hour(9)}},
		"a backup without positions":        {nil, WentBack, Past{Began: hour(6), Losses: loss}, Age{300, before(5)}},
		"a loss that is yet to be detected": {stored, Resumed, Past{Began: hour(4), WrittenAt: hour(1)}, Age{300, before(4)}},
		"a rebalance":                       {stored, Resumed, Past{Age: Age{200, hour(4)}, Taken: true, Losses: loss}, Age{200, hour(4)}},
		"a restart while catching up":       {stored, Resumed, Past{Age: Age{200, hour(4)}, Began: hour(7), WrittenAt: hour(6), Losses: loss}, Age{300, hour(4)}},
		"a restart after catching up":       {stored, Resumed, Past{Age: Age{90, hour(4)}, Began: hour(7), WrittenAt: hour(6), Losses: loss}, Age{300, before(7)}},
		"a restart before it ever ran":      {stored, WentBack, Past{Began: hour(7), WrittenAt: hour(1), Losses: loss}, Age{300, before(5)}},
	} {
		f := Facts{Stored: c.stored, Log: transport.Log{End: 300}, Now: hour(9)}
		if got := AgeAt(f, Start{Reason: c.reason}, c.past); got.Below != c.want.Below || !got.Since.Equal(c.want.Since) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

package produce

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A broker holds a request for seconds when one of its partitions waits for a replica. Hundreds of sessions that
// try such a partition would take every shared connection. So once the broker has named it, one request at a time
// probes it, and the other sessions get the broker's last answer at once.

// maxProbes bounds the requests to one broker that include a stalled partition.
const maxProbes = 4

// A stallTable has the partitions whose last answer was that the broker timed out.
type stallTable struct {
	// keepFor is how long that counts if no probe confirms it.
	keepFor time.Duration

	mu     sync.Mutex
	stalls map[stallKey]*stall
	probes map[string]int
}

type stallKey struct {
	leader string
	broker.TopicPartition
}

type stall struct {
	err    error
	at     time.Time
	probed bool
}

// admit returns the attempts that may be sent, and fails the others. Call done when the request has ended.
func (t *stallTable) admit(leader string, attempts []attempt) (_ []attempt, done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.stalls, func(_ stallKey, s *stall) bool { return !s.probed && time.Since(s.at) > t.keepFor })
	var probed []*stall
	attempts = slices.DeleteFunc(attempts, func(a attempt) bool {
		s := t.stalls[stallKey{leader, partitionOf(a.Batch)}]
		if s == nil {
			return false
		}
		if s.probed || t.probes[leader] >= maxProbes {
			a.Err = s.err
			return true
		}
		s.probed, probed = true, append(probed, s)
		return false
	})
	if len(probed) == 0 {
		return attempts, func() {}
	}
	t.probes[leader]++
	return attempts, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.probes[leader]--
		for _, s := range probed {
			s.probed = false
		}
	}
}

// note takes a broker's answers.
func (t *stallTable) note(leader string, answers map[broker.TopicPartition]answer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for tp, got := range answers {
		key := stallKey{leader, tp}
		if kafka.Error(got.ErrorCode) != kafka.RequestTimedOut {
			delete(t.stalls, key)
			continue
		}
		if t.stalls[key] == nil {
			t.stalls[key] = &stall{}
		}
		t.stalls[key].err, t.stalls[key].at = got.describe(), time.Now()
	}
}

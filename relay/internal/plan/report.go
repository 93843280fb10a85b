package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/wire/text"
)

// maxReported bounds the waits and the topics in a report.
const maxReported = 500

// Report returns, for the heartbeat, each topic's partition count and what takes no messages now.
func (p *Planner) Report(now time.Time) (partitions map[string]int, waits []relaydata.Wait) {
	partitions = map[string]int{}
	add := func(t *topic, partition int, f failure) {
		if len(waits) < maxReported {
			waits = append(waits, relaydata.Wait{
				Topic: t.name, Partition: partition, Reason: f.reason, Error: text.Storable(f.err.Error(), relaydata.MaxError), Since: f.since,
			})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.topics)) {
		t := p.topics[name]
		if t.failure.err != nil {
			if !t.unused() {
				add(t, -1, t.failure)
			}
			continue
		}
		if p.flooded(t) {
			add(t, -1, failure{state.HeldFlood, fmt.Errorf("%d messages stand refused; fix the cause, then redrive or discard them", p.limits.MaxRefused), now})
		}
		if t.known && len(partitions) < maxReported {
			partitions[name] = len(t.route.Leaders)
		}
		for _, part := range t.partitions {
			if part.failure.err != nil && now.Sub(part.failure.since) >= p.limits.HoldAfter/8 {
				add(t, part.number, part.failure)
			}
		}
		// This comes last, since a failure says more and readers take a topic's first wait.
		if p.overQuota(t, now) {
			add(t, -1, t.quota)
		}
	}
	return partitions, waits
}

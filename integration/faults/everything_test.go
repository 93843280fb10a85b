//go:build faults

package faults

import (
	"flag"
	"maps"
	"slices"
	"testing"
	"time"
)

var (
	faultCount   = flag.Int("faults", 20, "inflict at least this many faults")
	messageCount = flag.Int("messages", 5000, "commit at least this many messages")
	overlap      = flag.Int("overlap", 4, "the most faults at a time")
	bulk         = flag.Bool("bulk", false, "use large transactions and batch handlers, so that two cores can carry a high rate")
	messageRate  = flag.Int("rate", 150, "messages a second")
)

// Leases and timeouts have their default settings here.
func TestGuarantees_EveryFault(t *testing.T) {
	source, sink, kafka := newServer(t, "the outbox's database"), newServer(t, "the inbox's database"), newCluster(t)
	s := setup{source: source.db, sink: sink.db, brokers: kafka.Brokers(), direct: kafka.DirectBrokers(),
		rate: *messageRate, size: 16, forms: []string{"single", "shared"}}
	if *bulk {
		s.size, s.forms = 400, []string{"batch", "batch"}
	}
	w := newWorld(t, s)
	// The inbox's database is spared this one: losing commits whose offsets are committed is a stated limit.
	lagging := fault{"promotion of a lagging replica of " + source.name, source.name, time.Second, func() func() { return source.failOver(w, true) }}
	kinds := slices.Concat(w.processFaults(), source.faults(w), sink.faults(w), kafka.faults(w), []fault{lagging})

	dealt := w.inflict(kinds, *overlap, *faultCount, *messageCount)
	total := 0
	for _, name := range slices.Sorted(maps.Keys(dealt)) {
		t.Logf("%3d × %s", dealt[name], name)
		total += dealt[name]
	}
	t.Logf("%d faults of %d kinds", total, len(dealt))
	w.requireSound()
}

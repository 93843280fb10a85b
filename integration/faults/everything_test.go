//go:build faults

package faults

import (
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
)

var (
	faultCount   = flag.Int("faults", 0, "inflict at least this many faults, and each kind once")
	messageCount = flag.Int("messages", 5000, "commit at least this many messages")
	overlap      = flag.Int("overlap", 6, "the most faults at a time")
	bulk         = flag.Bool("bulk", false, "use large transactions, batch handlers and fewer follow-ups, so that two cores can carry a high rate")
	messageRate  = flag.Int("rate", 100, "messages a second")
)

// Leases and timeouts have their default settings here.
func TestGuarantees_EveryFault(t *testing.T) {
	source, sink, kafka := newServer(t, "the outbox's database"), newServer(t, "the inbox's database"), newCluster(t)
	s := setup{source: source.db, sink: sink.db, downstream: testenv.DB(t), brokers: kafka.Brokers(), direct: kafka.DirectBrokers(),
		rate: *messageRate, size: 16, forms: []string{"single", "shared"}, withFleet: true, recoveryLimit: 30 * time.Second}
	if *bulk {
		s.size, s.forms, s.followUpSuffix = 400, []string{"batch", "batch"}, "0"
	}
	w := newWorld(t, s)
	w.resendForgotten()
	kinds := slices.Concat(w.processFaults(), source.faults(), source.sourceFaults(w), sink.faults(), sink.sinkFaults(w), kafka.faults(w), w.fleet.faults(source))
	costly := slices.Concat(source.failovers(w), sink.failovers(w), sink.copies(w), kafka.costlyFaults(w))

	dealt := w.inflict(kinds, costly, *overlap, max(*faultCount, len(kinds)+len(costly)), *messageCount)
	total := 0
	for _, name := range slices.Sorted(maps.Keys(dealt)) {
		t.Logf("%3d × %s", dealt[name], name)
		total += dealt[name]
	}
	t.Logf("%d faults of %d kinds", total, len(dealt))
	w.requireSound()
}

//go:build faults

package faults

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func onOwnSink(t *testing.T) (setup, *server) {
	sink, brokers := newServer(t, "the inbox's database"), testenv.Brokers(t)
	return setup{source: testenv.DB(t), sink: sink.db, downstream: testenv.DB(t), brokers: brokers, direct: brokers, unattended: true}, sink
}

// The writers go on throughout, every process keeps running with its default settings, and the only command is adopt.
func TestGuarantees_RestoredToTenThousandMessagesAgo(t *testing.T) {
	t.Parallel()
	s, sink := onOwnSink(t)
	s.rate, s.size, s.forms = 600, 16, []string{"batch", "batch"}
	w := newWorld(t, s)
	const effects = `SELECT count(*) FROM postroom.bank_effect`
	testenv.Go(t, func(ctx context.Context) error { // on a busy machine the backlog would grow for ever
		for n := int64(0); wait.Sleep(ctx, 250*time.Millisecond); {
			if w.peek(w.downstream, &n, effects) == nil {
				w.writers.resting.Store(w.writers.committed.Load() > n+2000)
			}
		}
		return nil
	})
	awaitEffects := func(n int) {
		testenv.Within(t, recoveryPatience, "postings take effect downstream", func() bool { return w.downstream.Int(effects) >= n })
	}
	awaitEffects(500)
	var paid int
	adopt := sink.restoreDump(w, func() {
		awaitEffects(w.sink.Int(effects) + 10_000)
		paid = len(w.provider.payments())
	})
	restored := sink.direct()
	forgotten := paid - restored.Int(`SELECT count(*) FROM postroom.operation`)
	t.Logf("the backup lacks %d effects and %d payouts", w.downstream.Int(effects)-restored.Int(effects), forgotten)
	if forgotten < 10 {
		t.Fatal("too few payouts are at stake")
	}
	adopt()
	w.recover("the restore")
	w.requireSound()
}

// As in TestJudgeCatchesBrokenVariants, but each variant is sound until its database or its topic changes.
func TestJudgeCatchesBrokenRecoveries(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		flaw, breaks string
		provoke      func(*world, *server) (proof string)
	}{
		{"trusts-kafka", "EffectOnce", func(w *world, sink *server) (id string) {
			sink.failOver(w, true, func() { id = postAndSettle(w) })()
			return id + " is in Kafka and had no effect"
		}},
		{"random-follow-ups", "EffectOnce", func(w *world, sink *server) (id string) {
			w.settle()
			sink.restoreToPoint(w, func() { id = postAndSettle(w) })()
			return id + " had 2 effects downstream"
		}},
		{"blind-lookup", "NoBlindRetry", func(w *world, sink *server) (id string) {
			sink.restoreDump(w, func() { id = postAndSettle(w) })()
			return id + " was paid out 2 times"
		}},
		{"copy-passes-for-original", "EffectOnce", payFromACopy},
		{"ignores-moves", "KeyOrder", overtakeOnANewPartition},
		{"replay-skips-claims", "EffectOnce", func(w *world, sink *server) string {
			w.command(sink.db, "replay", "start", "bank", "--all", "--again")
			return "entry-"
		}},
	} {
		t.Run(c.flaw, func(t *testing.T) {
			t.Parallel()
			s, sink := onOwnSink(t)
			s.flaw, s.forms, s.hasty = c.flaw, []string{"single"}, true
			w := newWorld(t, s)
			w.requireBroken(c.breaks, c.provoke(w, sink))
		})
	}
}

func postAndSettle(w *world) (id string) {
	id = w.writers.mustPost(posting.Posting{Account: posting.UnluckyAccount, Delta: 1, Payout: true})[0]
	w.settle()
	return id
}

// The copy is told that it was moved, and gets the partitions while the original's consumer is away.
func payFromACopy(w *world, sink *server) string {
	w.consumers[0].terminate()
	end := sink.runCopy(w, func(staging *testenv.Database) { w.command(staging, "adopt", "--as", "moved") })
	id := w.writers.mustPost(posting.Posting{Account: posting.UnluckyAccount, Delta: 1, Payout: true})[0]
	testenv.Eventually(w.t, "the copy pays", func() bool { return w.provider.payments()[id] > 0 })
	end()
	w.consumers[0].start()
	return "a copy of the database went to work"
}

func overtakeOnANewPartition(w *world, _ *server) string {
	postUnlucky(w)
	w.addPartition()
	w.relays[0].terminate() // so that it knows of the partition at once
	w.relays[0].start()
	w.writers.mustPost(posting.Posting{Account: posting.UnluckyAccount, Delta: 1})
	testenv.Eventually(w.t, "the second posting takes effect", func() bool {
		return w.sink.Int(`SELECT count(*) FROM postroom.bank_effect WHERE account = $1`, posting.UnluckyAccount) > 0
	})
	testenv.Must(w.t, os.Remove(w.struckFile()))
	return "version 1 of " + posting.UnluckyAccount + " took effect after version 2"
}

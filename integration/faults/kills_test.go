package faults

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postroom/postroom/internal/testenv"
)

func TestGuarantees_RelaysAndConsumersKilledAtRandom(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSharedServers(t))
	w.inflict(w.killFaults(), 2, 8, 3000)
	w.requireSound()
}

func TestJudgeCatchesBrokenVariants(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		flaw, breaks string
		provoke      func(*world)
	}{
		{"no-claim", "EffectOnce", letTrafficPass},
		{"no-waiting", "KeyOrder", letTrafficPass},
		{"offset-before-commit", "EffectOnce", killConsumersMidHandler},
		{"delete-before-ack", "AtLeastOnce", killRelaysMidStream},
	} {
		t.Run(c.flaw, func(t *testing.T) {
			t.Parallel()
			s := onSharedServers(t)
			s.flaw = c.flaw
			w := newWorld(t, s)
			c.provoke(w)
			if v := w.verdict(); !slices.Contains(v.Broken(), c.breaks) {
				t.Errorf("the judge missed that %s is broken, and found %v", c.breaks, v)
			}
		})
	}
}

// killConsumersMidHandler blocks all handlers, lets the consumers fetch more, and kills them.
func killConsumersMidHandler(w *world) {
	lock := w.sink.MustBegin()
	defer lock.Rollback()
	lock.MustExec(w.sink.SQL(`LOCK postroom.bank_effect`))
	settled := 0
	testenv.Must(w.t, lock.Get(&settled, w.sink.SQL(`SELECT count(*) FROM postroom.inbox`)))
	testenv.Eventually(w.t, "offsets run ahead of effects", func() bool {
		offsets, err := kadm.NewClient(w.kafka).FetchOffsets(w.t.Context(), w.group)
		var sum int64
		offsets.Each(func(o kadm.OffsetResponse) { sum += o.At })
		return err == nil && sum > int64(settled)*21/20+100
	})
	restart(w.consumers)
}

func killRelaysMidStream(w *world) {
	letTrafficPass(w)
	restart(w.relays)
}

func restart(members []*member) {
	for _, m := range members {
		m.process.Kill()
		m.start()
	}
}

func letTrafficPass(w *world) {
	before := w.writers.committed.Load()
	testenv.Eventually(w.t, "more messages are committed", func() bool { return w.writers.committed.Load() > before+400 })
}

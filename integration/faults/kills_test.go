//go:build faults

package faults

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestGuarantees_RelaysAndConsumersKilledAtRandom(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSharedServers(t))
	w.inflict(w.killFaults(), nil, 2, 8, 1200)
	w.resendForgotten()
	w.requireSound()
	// Behind a pooler a session's lock would outlive the process that took it.
	w.awaitNone(w.source, "no advisory lock is left", `SELECT count(*) FROM pg_locks
		WHERE locktype = 'advisory' AND objid IN ('postroom.outbox'::regclass, 'postroom.relay_token'::regclass)`)
}

// Each variant runs without traffic, and is led to its fault step by step. The judge must name that very fault.
func TestJudgeCatchesBrokenVariants(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		flaw, breaks string
		provoke      func(*world) (proof string)
	}{
		{"no-claim", "EffectOnce", sayItTwice},
		{"no-waiting", "KeyOrder", awaitOvertaking},
		{"offset-before-commit", "EffectOnce", killTheConsumerBeforeItsCommit},
		{"delete-before-ack", "AtLeastOnce", killTheRelayAfterItsDelete},
	} {
		t.Run(c.flaw, func(t *testing.T) {
			t.Parallel()
			s := onSharedServers(t)
			s.flaw, s.rate, s.forms = c.flaw, 0, s.forms[:1]
			w := newWorld(t, s)
			w.requireBroken(c.breaks, c.provoke(w))
		})
	}
}

func (w *world) requireBroken(guarantee, proof string) {
	if v := w.verdict(); !slices.ContainsFunc(v[guarantee], func(p string) bool { return strings.HasPrefix(p, proof) }) {
		w.t.Errorf("the judge missed that %s is broken by %q, and found %v", guarantee, proof, v)
	}
}

func sayItTwice(w *world) string {
	return w.writers.mustPost(posting.Posting{Account: posting.UnluckyAccount, Delta: saidTwice})[0] + " had "
}

func awaitOvertaking(w *world) string {
	testenv.Eventually(w.t, "the posting behind the dead letter takes effect", func() bool {
		return w.sink.Int(`SELECT count(*) FROM postroom.bank_effect WHERE account = $1`, posting.StuckAccount) > 0
	})
	return "version 1 of " + posting.StuckAccount + " took effect after version 2"
}

func killTheConsumerBeforeItsCommit(w *world) string {
	id := postUnlucky(w)
	restart(w.consumers[0])
	return id + " is in Kafka and had no effect"
}

func killTheRelayAfterItsDelete(w *world) string {
	id := postUnlucky(w)
	restart(w.relays[0])
	return id + " committed and is not in Kafka"
}

// postUnlucky returns once the flaw has struck the posting, and its row has left the outbox.
func postUnlucky(w *world) (id string) {
	id = w.writers.mustPost(posting.Posting{Account: posting.UnluckyAccount, Delta: 1})[0]
	testenv.Eventually(w.t, "the flaw strikes", func() bool {
		_, err := os.Stat(w.struckFile())
		return err == nil
	})
	w.awaitNone(w.source, "the outbox is empty", pendingSQL)
	return id
}

func restart(m *member) {
	m.process.Kill()
	m.start()
}

package inbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

// The model is a list for each key: what was sent, less what was discarded. The seed fixes the messages,
// their failures and the order of the disturbances; the scheduler adds its own variety.
func TestModel_KeyOrderAndEffectOnce(t *testing.T) {
	t.Parallel()
	for i := range uint64(2) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			runModel(t, rand.New(rand.NewPCG(testenv.Seed(t), i)))
		})
	}
}

func runModel(t *testing.T, rng *rand.Rand) {
	const keys, rounds = 12, 60
	w := newWorld(t, 2)
	w.log.page = 7
	policy := quick
	policy.MaxAttempts = 3

	// A payload is the fate of each attempt in turn: an error, a permanent one, a panic, or success after its end.
	fate := func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.Attempt > len(m.Payload) {
			return nil
		}
		switch m.Payload[m.Attempt-1] {
		case 'p':
			return retry.Permanent(errBoom)
		case '!':
			panic("boom")
		}
		return errBoom
	}
	db, proxy := w.Proxied()
	replicas := *w
	replicas.Database = db
	var stopping sync.WaitGroup
	defer stopping.Wait()
	start := func() func() {
		cfg := inbox.Config{Retry: policy, Workers: 1 + rng.IntN(3), BatchSize: 1 + rng.IntN(8), BreakerKeys: -1,
			DrainTimeout: time.Duration(1+rng.IntN(2)*1000) * time.Millisecond, Logger: slog.New(slog.DiscardHandler)}
		return w.run(replicas.inboxIn([]form{"single", "shared", "batch"}[rng.IntN(3)], cfg, fate))
	}
	running := []func(){start()}

	var (
		sent      []inbox.Record
		model     = map[string][]string{}
		discarded = map[string]bool{}
	)
	decide := func(do action, states string) {
		pick := rng.Int()
		open := testenv.All[int64](w.Database, `SELECT id FROM postroom.parked WHERE state = ANY (string_to_array($1, ' ')) ORDER BY id`, states)
		if len(open) == 0 {
			return
		}
		for _, row := range w.act(do, open[pick%len(open)]).Changed {
			for _, id := range testenv.All[string](w.Database, `SELECT message_id FROM postroom.parked WHERE id = $1 AND state = 'discarded'`, row) {
				discarded[id] = true
			}
		}
	}
	for range rounds {
		for range rng.IntN(8) {
			key, id := fmt.Sprint("k", rng.IntN(keys)), fmt.Sprint("m", len(sent))
			r := record(id, key, []string{"e", "ee", "p", "!", "eeee", "ep", 24: ""}[rng.IntN(25)])
			sent, model[key] = append(sent, r), append(model[key], id)
			w.log.send(r)
		}
		switch rng.IntN(10) {
		case 0: // a relay sends an old stretch again
			w.log.send(sent[max(len(sent)-1-rng.IntN(10), 0):]...)
		case 1, 2: // a rebalance: the new owner starts while the old one goes on
			if running = append(running, start()); len(running) > 2 {
				stopping.Go(running[0])
				running = running[1:]
			}
		case 3: // a restart that lost its offsets
			running[0]()
			w.log.rewind()
			running[0] = start()
		case 4:
			proxy.Reset()
		case 5:
			decide(w.store.Discard, "dead queued retrying")
		default:
			decide(w.store.Redrive, "dead retrying")
		}
		// Stay close behind, so that the disturbances meet messages in flight.
		w.await(1, `SELECT (count(*) >= $1)::int FROM postroom.inbox`, len(sent)-5)
	}
	for _, stop := range running {
		stop()
	}
	stopping.Wait()
	start()
	testenv.Eventually(t, "every message to be applied or discarded", func() bool {
		drained := w.log.drained()
		w.act(w.store.Redrive, testenv.All[int64](w.Database, `SELECT id FROM postroom.parked WHERE state = 'dead'`)...)
		return drained && w.Int(`SELECT count(*) FROM postroom.parked WHERE closed_at IS NULL`) == 0
	})
	w.nothingParked()
	for key, ids := range model {
		want := slices.DeleteFunc(ids, func(id string) bool { return discarded[id] })
		if got := testenv.All[string](w.Database, `SELECT id FROM postroom.effect WHERE key = $1 ORDER BY n`, []byte(key)); !slices.Equal(got, want) {
			t.Errorf("key %s has the effects %v, want %v", key, got, want)
		}
	}
	if w.seen.count(inbox.Queued) == 0 || w.seen.count(inbox.Duplicate) == 0 {
		t.Error("the run had no queued message or no duplicate, so it shows little")
	}
}

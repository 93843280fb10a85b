package relay_test

import (
	"bytes"
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay"
)

// These tests count the relay's work, which a slow machine cannot raise.

func TestAtLeastOnce_CommitAfterEveryTimeout(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Lease = time.Second
	w.tune = func(r *relay.Relay) { r.SetStatementTimeout(time.Second) }
	topic := w.topic(1)
	late := w.open(msg(topic, "late", 0))
	w.start()
	w.enqueue(msg(topic, "k", 0))
	w.untilEmpty()
	passed := testenv.One[time.Time](w.Database, `SELECT now()`)
	w.until(1, "relay_instance WHERE seen_at > $1", passed.Add(2*time.Second))
	testenv.Must(t, late.Commit())
	w.expect(topic, 2)
}

// A relay that read from the table's head would pass all the dead rows of each wave before.
func TestNoStall_DeadRowsUnderAnOldSnapshotAreNotReadAgain(t *testing.T) {
	t.Parallel()
	const waves, each = 30, 200
	w := newWorld(t)
	snapshot, err := w.BeginTxx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	testenv.Must(t, err)
	defer func() { _ = snapshot.Rollback() }()
	snapshot.MustExec(`SELECT 1`)
	topic := w.topic(1)
	r := w.start()
	for wave := range waves {
		w.enqueue(series(topic, each, wave, wave+1)...)
		testenv.Eventually(t, "the wave is published", func() bool { return r.sent.Load() >= int64((wave+1)*each) })
	}
	r.stop() // its server processes report their counts as they end
	var visited int
	testenv.Eventually(t, "each row's read and delete are counted", func() bool {
		visited = w.Int(`SELECT pg_stat_get_tuples_returned('postroom.outbox_pkey'::regclass)`)
		return visited >= 2*waves*each
	})
	if most := 6 * waves * each; visited > most {
		t.Errorf("the relay visited %d index entries, want at most %d", visited, most)
	}
}

type countedRoutes struct {
	transport.Session
	calls *atomic.Int64
}

func (c countedRoutes) Routes(ctx context.Context, topics []string) ([]transport.Route, error) {
	c.calls.Add(1)
	return c.Session.Routes(ctx, topics)
}

func TestNoStall_MissingTopicKeepsTheRelayIdle(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var lookups, calls atomic.Int64
	w.cfg.PollInterval, w.tune = 0, (*relay.Relay).Unhurry
	w.wrap = func(s transport.Session) transport.Session { return countedRoutes{s, &lookups} }
	through, proxy := w.Proxied()
	proxy.SetRule(func(request []byte) netfault.Action {
		calls.Add(int64(bytes.Count(request, []byte(".relay_"))))
		return netfault.Pass
	})
	w.enqueue(series(testenv.Name("missing"), 10, 0, 10)...)
	w.startOn(through)
	w.until(100, "held")
	began := time.Now()
	lookups.Store(0)
	calls.Store(0)
	testenv.Eventually(t, "the topic is looked up again, and the database is called", func() bool { return lookups.Load() >= 2 && calls.Load() > 0 })
	asked, called := float64(lookups.Load()), float64(calls.Load())
	// Without notifications it polls, more often at first.
	if s := time.Since(began).Seconds(); asked > 2+10*s || called > 40+50*s {
		t.Errorf("in %.1f s it made %.0f lookups and %.0f calls to the database", s, asked, called)
	}
}

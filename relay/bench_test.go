package relay_test

import (
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/relay"
)

// BenchmarkDrain times a backlog of b.N messages, from the relay's start to the last acknowledgement.
// Give it a count (-benchtime 400000x) and a real Kafka: the fake's work and allocations count as the relay's.
func BenchmarkDrain(b *testing.B) {
	for _, shape := range []struct {
		name                  string
		topics, keys, payload int
		fewer                 int // divides b.N
		held                  bool
	}{
		{name: "usual", topics: 1, keys: 1000, payload: 256, fewer: 1},
		{name: "hot_key", topics: 1, keys: 1, payload: 256, fewer: 1},
		{name: "200_topics", topics: 200, keys: 1009, payload: 256, fewer: 1},
		{name: "100kB", topics: 1, keys: 1000, payload: 100_000, fewer: 100},
		{name: "through_held", topics: 1, keys: 1000, payload: 256, fewer: 1, held: true},
	} {
		b.Run(shape.name, func(b *testing.B) {
			w := newWorld(b)
			w.cfg.Logger, w.tune = slog.New(slog.DiscardHandler), (*relay.Relay).Unhurry
			topics := make([]string, shape.topics)
			for i := range topics {
				topics[i] = w.topic(6)
			}
			n := max(b.N/shape.fewer, 1)
			w.Do(`ALTER TABLE postroom.outbox ALTER payload SET STORAGE EXTERNAL, SET (autovacuum_enabled = off)`)
			w.fill(topics, shape.keys, shape.payload, n)
			w.setPaused(topics[0], shape.held)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			b.ResetTimer()
			r := w.start()
			if shape.held {
				testenv.Eventually(b, "all are held", func() bool { return r.held.Load() >= int64(n) })
				defer b.ReportMetric(float64(n)/b.Elapsed().Seconds(), "held/s")
				w.setPaused(topics[0], false)
				b.ResetTimer()
			}
			for deadline := time.Now().Add(testenv.Patience); r.sent.Load() < int64(n); time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					b.Fatalf("only %d of %d messages were published", r.sent.Load(), n)
				}
			}
			b.StopTimer()
			runtime.ReadMemStats(&after)
			b.ReportMetric(float64(n)/b.Elapsed().Seconds(), "msg/s")
			b.ReportMetric(float64(after.Mallocs-before.Mallocs)/float64(n), "allocs/msg")
		})
	}
}

func (w *world) fill(topics []string, keys, payload, n int) {
	w.Do(`INSERT INTO postroom.outbox (topic, message_id, type, headers, key, payload)
		SELECT ($1::text[])[1 + i % $2], gen_random_uuid(), 'order.placed', '{"content-type":"application/json"}',
			(i % $3)::text::bytea, repeat('x', $4)::bytea
		FROM generate_series(1, $5) i`, pq.Array(topics), len(topics), keys, payload, n)
}

// BenchmarkBurdened reports the share of its drain rate that a topic keeps beside b.N rows that are
// held for a missing topic, or that passed while a snapshot kept them from vacuum. Use -benchtime 1000000x.
func BenchmarkBurdened(b *testing.B) {
	const batch = 200_000
	for _, burden := range []string{"held", "snapshot"} {
		b.Run(burden, func(b *testing.B) {
			if b.N == 1 {
				return // the framework's trial run
			}
			w := newWorld(b)
			w.cfg.Logger, w.tune = slog.New(slog.DiscardHandler), (*relay.Relay).Unhurry
			healthy, r := []string{w.topic(6)}, w.start()
			drain := func(n int) float64 {
				want := r.sent.Load() + int64(n)
				w.fill(healthy, 1000, 256, n)
				start := time.Now()
				testenv.Eventually(b, "all are published", func() bool { return r.sent.Load() >= want })
				return float64(n) / time.Since(start).Seconds()
			}
			drain(batch)
			before := drain(batch)
			if burden == "held" {
				w.fill([]string{testenv.Name("missing")}, 1000, 256, b.N)
				testenv.Eventually(b, "all are held", func() bool { return r.held.Load() >= int64(b.N) })
			} else {
				snapshot := w.MustBegin()
				defer snapshot.Rollback()
				snapshot.MustExec(`SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
				drain(b.N)
			}
			after := drain(batch)
			b.ReportMetric(after, "msg/s")
			b.ReportMetric(after/before, "kept")
		})
	}
}

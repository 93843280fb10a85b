// Package stats counts events by the minute in postroom.stat, from which the console draws its charts.
// The counts are for people: a crash loses the last few seconds of them.
package stats

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
)

// Kind says what a count's name is.
type Kind string

// The kinds.
const (
	Topic     Kind = "topic"
	Consumer  Kind = "consumer"
	Operation Kind = "operation"
)

// Metric is what was counted.
type Metric string

// The metrics. For an operation, DeadLetter counts its coming to need a person.
const (
	Published    Metric = "published"
	Held         Metric = "held"
	FirstSuccess Metric = "first_success"
	RetrySuccess Metric = "retry_success"
	FirstFailure Metric = "first_failure"
	RetryFailure Metric = "retry_failure"
	DeadLetter   Metric = "dead_letter"
	Duplicate    Metric = "duplicate"
	Ignored      Metric = "ignored"
)

// byTopic starts the metric that counts a consumer's successes on one topic.
const byTopic = "topic:"

// Topic returns the topic of a metric that counts a consumer's successes on it.
func (m Metric) Topic() (topic string, ok bool) { return strings.CutPrefix(string(m), byTopic) }

const (
	flushEvery   = 3 * time.Second
	flushTimeout = 5 * time.Second
	// A shutdown does not wait long for the last counts.
	lastTimeout = 500 * time.Millisecond
	// Counts for further series are dropped until the next flush.
	maxSeries = 10_000
)

type series struct {
	name   string
	metric Metric
	// topic, unless empty, has the count stored a second time, under that topic.
	topic string
}

// A Recorder gathers counts in memory. It is safe for concurrent use.
type Recorder struct {
	schema pgschema.Name
	kind   Kind

	mu     sync.Mutex
	counts map[series]int64
}

// New returns an empty Recorder.
func New(schema pgschema.Name, kind Kind) *Recorder {
	return &Recorder{schema: schema, kind: kind, counts: map[series]int64{}}
}

// Add counts n events.
func (r *Recorder) Add(name string, metric Metric, n int) { r.AddOn(name, "", metric, n) }

// AddOn is Add for successes, which also count for their topic unless that is empty.
func (r *Recorder) AddOn(name, topic string, metric Metric, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := series{name, metric, topic}
	if _, known := r.counts[s]; n != 0 && (known || len(r.counts) < maxSeries) {
		r.counts[s] += int64(n)
	}
}

// Pending reports whether there is anything to flush.
func (r *Recorder) Pending() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.counts) > 0
}

// Run flushes every few seconds until ctx ends, and then once more.
func (r *Recorder) Run(ctx context.Context, db pgtx.DB, log *slog.Logger) {
	flush := func(ctx context.Context, timeout time.Duration) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if err := r.Flush(ctx, db); err != nil {
			log.Debug("counts for the console's charts were not stored", "error", err)
		}
	}
	last := wait.Brief(ctx, lastTimeout)
	late, cancel := wait.Grace(ctx, last)
	defer cancel()
	for wait.Sleep(ctx, flushEvery) {
		flush(late, flushTimeout)
	}
	flush(late, last)
}

// Rows are taken in one order, so that replicas do not deadlock. A week is kept.
const flushSQL = `WITH purged AS (
	DELETE FROM postroom.stat WHERE (minute, kind, name, metric) IN (
		SELECT minute, kind, name, metric FROM postroom.stat WHERE minute < now() - interval '7 days'
		ORDER BY minute LIMIT 100 + cardinality($2::text::text[]) FOR UPDATE SKIP LOCKED))
INSERT INTO postroom.stat AS s (minute, kind, name, metric, count)
SELECT date_trunc('minute', now()), $1, name, metric, count
FROM unnest($2::text::text[], $3::text::text[], $4::text::bigint[]) AS c (name, metric, count) ORDER BY name, metric
ON CONFLICT (minute, kind, name, metric) DO UPDATE SET count = s.count + excluded.count`

// Flush stores the counts gathered so far. On failure they are kept for the next try.
func (r *Recorder) Flush(ctx context.Context, db pgtx.DB) error {
	var (
		names, metrics []string
		counts         []int64
	)
	rows := map[series]int64{}
	r.mu.Lock()
	for s, n := range r.counts {
		if rows[series{name: s.name, metric: s.metric}] += n; s.topic != "" {
			rows[series{name: s.name, metric: Metric(byTopic + s.topic)}] += n
		}
	}
	clear(r.counts)
	r.mu.Unlock()
	for s, n := range rows {
		names, metrics, counts = append(names, s.name), append(metrics, string(s.metric)), append(counts, n)
	}
	if len(names) == 0 {
		return nil
	}
	err := pgtx.Transact(ctx, db, func(tx pgtx.Tx) error {
		settings := pgtx.Bounded(flushTimeout)
		settings.Also = `SET LOCAL synchronous_commit = off`
		if err := settings.Apply(ctx, tx); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, r.schema.SQL(flushSQL), r.kind, pgtx.Array(names), pgtx.Array(metrics), pgtx.Array(counts))
		return err
	})
	if err != nil {
		for i := range names {
			r.Add(names[i], Metric(metrics[i]), int(counts[i]))
		}
	}
	return err
}

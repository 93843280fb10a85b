package inbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

// countdown closes done when so many messages have been applied.
type countdown struct {
	left atomic.Int64
	done chan struct{}
}

func (c *countdown) Handle(ctx context.Context, _ inbox.Call) (context.Context, func(error)) {
	return ctx, nil
}
func (c *countdown) Progress(inbox.Progress) {}
func (c *countdown) Settled(o inbox.Outcome) {
	if o.Result == inbox.Applied && c.left.Add(-1) == 0 {
		close(c.done)
	}
}

// rate returns how many healthy messages a second are applied, with default settings, of n on 1,000 keys.
// The first failingKeys of those keys fail for good.
func rate(b *testing.B, f form, n, failingKeys int) float64 {
	b.StopTimer()
	w := newWorld(b, 6)
	w.log.page = 2000
	healthy := &countdown{done: make(chan struct{})}
	good, bad, now := strings.Repeat("x", 256), strings.Repeat("!", 256), ago(0)
	for i := range n {
		payload := bad
		if i%1000 >= failingKeys {
			payload = good
			healthy.left.Add(1)
		}
		w.log.send(record(uuid.Must(uuid.NewV7()).String(), fmt.Sprint(i%1000), payload, "ce_time", now))
	}
	total := healthy.left.Load()
	in, err := inbox.New(w.DB, consumer, inbox.Config{Schema: w.Schema, SharedCommit: f == "shared", Observer: healthy, Logger: slog.New(slog.DiscardHandler)})
	testenv.Must(b, err)
	one, many := w.SQL(`INSERT INTO postroom.effect (id) VALUES ($1)`), w.SQL(`INSERT INTO postroom.effect (id) SELECT unnest($1::text[])`)
	if f == "batch" {
		in.HandleBatch(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
			ids := make(pq.StringArray, len(batch))
			for i, m := range batch {
				if ids[i] = m.ID; m.Payload[0] == '!' {
					return retry.Permanent(errBoom)
				}
			}
			_, err := tx.ExecContext(ctx, many, ids)
			return err
		})
	} else {
		in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			if m.Payload[0] == '!' {
				return retry.Permanent(errBoom)
			}
			_, err := tx.ExecContext(ctx, one, m.ID)
			return err
		})
	}
	b.StartTimer()
	start := time.Now()
	stop := w.run(in)
	<-healthy.done
	elapsed := time.Since(start)
	b.StopTimer()
	stop()
	return float64(total) / elapsed.Seconds()
}

var benchSizes = map[form]int{"single": 20_000, "shared": 60_000, "batch": 200_000}

// BenchmarkForms reports each form's rate, and how many times the default form's that is.
func BenchmarkForms(b *testing.B) {
	sums := map[form]float64{}
	for range b.N {
		for f, n := range benchSizes {
			sums[f] += rate(b, f, n, 0)
		}
	}
	for f, sum := range sums {
		b.ReportMetric(sum/float64(b.N), string(f)+"-msgs/s")
	}
	b.ReportMetric(sums["shared"]/sums["single"], "shared/single")
	b.ReportMetric(sums["batch"]/sums["single"], "batch/single")
}

// BenchmarkFailingKeys reports the share of their rate that healthy keys keep while 1% of keys fail for good.
func BenchmarkFailingKeys(b *testing.B) {
	for _, f := range []form{"single", "shared", "batch"} {
		b.Run(string(f), func(b *testing.B) {
			var without, with float64
			for range b.N {
				without += rate(b, f, benchSizes[f], 0)
				with += rate(b, f, benchSizes[f], 10)
			}
			b.ReportMetric(with/float64(b.N), "healthy-msgs/s")
			b.ReportMetric(with/without, "kept")
		})
	}
}

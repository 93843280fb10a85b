package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/bench/internal/pipeline"
	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
)

// delays are a median and a 99th percentile, in milliseconds.
type delays struct{ median, p99 float64 }

func summarize(ms []float64) delays {
	slices.Sort(ms)
	rank := func(q float64) float64 { return ms[int(math.Ceil(q*float64(len(ms))))-1] }
	return delays{rank(0.5), rank(0.99)}
}

// latency measures at 1,000 and then 10 messages a second. The first messages at each rate do not count.
func (r *rig) latency(ctx context.Context, name string, via route) (slow, fast delays, err error) {
	err = r.withRelay(ctx, name, via, standard, func(p *relayProcess, l *load) error {
		if err := r.settle(ctx, p.db); err != nil {
			return err
		}
		rehearsal := r.jitSpan
		if name == watermill { // which cannot keep up
			rehearsal = 0
		}
		count := func(rate float64, d time.Duration) int { return int(rate * d.Seconds()) }
		rehearsed := count(1000, rehearsal)
		fastFrom := rehearsed + count(1000, r.leadIn)
		fastEnd := fastFrom + count(1000, r.fastLatency)
		slowFrom := fastEnd + 3
		total := slowFrom + count(10, r.slowLatency)

		took, caughtUp := make([]float64, total), make(chan struct{})
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			c := l.checker(total, false)
			return r.read(ctx, c, total, func(record *kgo.Record) {
				took[numberOf(record.Value)] = float64(time.Now().UnixMicro()-sentAt(record.Value)) / 1000
				if c.count == fastEnd {
					close(caughtUp)
				}
			})
		})
		group.Go(func() error {
			write := func(ctx context.Context, n int) error {
				return pgtx.Run(ctx, p.db.DB, func(tx *sqlx.Tx) error { return p.enqueue(ctx, tx, l.message(n)) })
			}
			if err := pipeline.Paced(ctx, 1000, 0, rehearsed, write); err != nil {
				return err
			}
			r.awaitCalm(ctx, rehearsal)
			if err := pipeline.Paced(ctx, 1000, rehearsed, fastEnd, write); err != nil {
				return err
			}
			select {
			case <-caughtUp:
			case <-ctx.Done():
			}
			return pipeline.Paced(ctx, 10, fastEnd, total, write)
		})
		if err := group.Wait(); err != nil {
			return fmt.Errorf("%w\n%s", err, p.log())
		}
		slow, fast = summarize(took[slowFrom:]), summarize(took[fastFrom:fastEnd])
		return nil
	})
	return slow, fast, err
}

func latencySuite(ctx context.Context, r *rig, s *report.Sheet) error {
	columns := []string{report.MedianSlow, "p99 at 10/s, ms", report.MedianFast, "p99 at 1,000/s, ms"}
	measure := func(row, name string, via route) ([]float64, error) {
		slow, fast, err := r.latency(ctx, name, via)
		if err != nil {
			return nil, err
		}
		values := []float64{slow.median, slow.p99, fast.median, fast.p99}
		for i, v := range values {
			s.Add(row, columns[i], v)
		}
		return values, nil
	}
	ours, err := measure(postroom, postroom, direct)
	if err != nil {
		return err
	}
	best := slices.Repeat([]float64{math.Inf(1)}, len(columns))
	peers := allRelays[1:]
	if r.short {
		peers = peers[:1] // a drain shows that the others work
	}
	for _, name := range peers {
		values, err := measure(name, name, direct)
		if err != nil {
			return err
		}
		for i, v := range values {
			best[i] = min(best[i], v)
		}
	}
	s.AtMost("Median at 10/s ÷ the best peer's", ours[0]/best[0], 0.7)
	s.AtMost("p99 at 10/s ÷ the best peer's", ours[1]/best[1], 1)
	s.AtMost("Median at 1,000/s ÷ the best peer's", ours[2]/best[2], 0.7)
	s.AtMost("p99 at 1,000/s ÷ the best peer's", ours[3]/best[3], 1)
	listening, err := measure(postroom+" behind PgBouncer, direct address", postroom, pooledListening)
	if err != nil {
		return err
	}
	s.AtMost("Behind PgBouncer, direct address: median at 10/s ÷ the best peer's", listening[0]/best[0], 1)
	if !r.short {
		_, err = measure(postroom+" behind PgBouncer, polling", postroom, pooled)
	}
	return err
}

func idleSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	for _, name := range allRelays {
		err := r.withRelay(ctx, name, direct, standard, func(p *relayProcess, _ *load) error {
			span := r.idle
			if name != postroom {
				span /= 5 // their use is large enough to read sooner
			}
			wait.Sleep(ctx, r.leadIn)
			before, err := p.usage()
			if err != nil {
				return err
			}
			start := time.Now()
			if !wait.Sleep(ctx, span) {
				return ctx.Err()
			}
			after, err := p.usage()
			if err != nil {
				return err
			}
			used, percent := after.since(before), 100/time.Since(start).Seconds()
			s.Add(name, "Relay, % of a core", used.process.Seconds()*percent)
			s.Add(name, "PostgreSQL, % of a core", used.postgres.Seconds()*percent)
			if name == postroom {
				s.AtMost("Idle relay, % of a core", used.process.Seconds()*percent, 0.5)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

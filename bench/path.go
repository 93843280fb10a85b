package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/bench/internal/report"
)

// A pipeline is writers, a relay and a consumer, all at work.
type pipeline struct {
	*consumer
	relay *relayProcess
	next  atomic.Int64 // the number of the next message
}

func (p *pipeline) write(ctx context.Context, n int) error {
	return business(ctx, p.db, p.schema, p.load, n, p.relay.enqueue)
}

func (p *pipeline) catchUp(ctx context.Context) error {
	return p.awaitCommitted(ctx, int(p.next.Load()))
}

// capacity is the rate of effects while the writers stay a fixed number of messages ahead.
func (p *pipeline) capacity(ctx context.Context, d time.Duration) (float64, error) {
	const window = 500
	before, start := p.handled.Load(), time.Now()
	err := flatOut(ctx, writers, d, &p.next, func(ctx context.Context, n int) error {
		if err := until(ctx, "the consumer", func() (bool, error) { return int64(n)-p.handled.Load() < window, nil }); err != nil {
			return err
		}
		return p.write(ctx, n)
	})
	if err != nil {
		return 0, err
	}
	err = p.catchUp(ctx)
	return float64(p.handled.Load()-before) / time.Since(start).Seconds(), err
}

// hold offers a rate for d. The rate holds if the effects are never two seconds behind
// the schedule, and less than one at the end.
func (p *pipeline) hold(ctx context.Context, rate float64, d time.Duration) (held bool, err error) {
	errBehind := errors.New("behind")
	first, start := p.next.Load(), time.Now()
	behind := func() float64 { return time.Since(start).Seconds() - float64(p.handled.Load()-first)/rate }
	err = paced(ctx, rate, 0, max(1, int(rate*d.Seconds())), func(_ context.Context, _ int) error {
		if behind() > 2 {
			return errBehind
		}
		return p.write(ctx, int(p.next.Add(1)-1)) // a number once drawn is written, even if another writer gives up
	})
	if err != nil && !errors.Is(err, errBehind) {
		return false, err
	}
	return err == nil && behind() < 1, p.catchUp(ctx)
}

// highest finds a rate that holds, from the capacity downwards.
func (p *pipeline) highest(ctx context.Context) (float64, error) {
	if _, err := p.capacity(ctx, p.rig.jitSpan); err != nil {
		return 0, err
	}
	p.rig.awaitCalm(ctx, 2*p.rig.jitSpan)
	capacity, err := p.capacity(ctx, p.rig.estimateSpan)
	if err != nil {
		return 0, err
	}
	for _, share := range []float64{1, 0.85, 0.7, 0.5, 0.3} {
		if held, err := p.hold(ctx, share*capacity, p.rig.holdSpan); held || err != nil {
			return share * capacity, err
		}
	}
	return 0, fmt.Errorf("not even a third of the estimated %.0f a second held", capacity)
}

func (r *rig) wholePath(ctx context.Context, relay string, form form) (rate float64, latency delays, err error) {
	err = r.withRelay(ctx, relay, direct, standard, func(process *relayProcess, l *load) error {
		var undo closers
		defer undo.close()
		c, err := r.newConsumer(ctx, process.db, l, true, &undo)
		if err != nil {
			return err
		}
		if err := errors.Join(c.db.run(ctx, ordersTable(c.schema)), r.settle(ctx, c.db)); err != nil {
			return err
		}
		p := &pipeline{consumer: c, relay: process}
		var measuredFrom int64
		err = c.during(ctx, form, func(ctx context.Context) (err error) {
			if rate, err = p.highest(ctx); err != nil {
				return err
			}
			// Untimed, since the broker compiles anew for messages that come one by one.
			if _, err = p.hold(ctx, rate/2, 2*r.jitSpan); err != nil {
				return err
			}
			r.awaitCalm(ctx, 2*r.jitSpan)
			measuredFrom = p.next.Load()
			_, err = p.hold(ctx, rate/2, 2*r.fastLatency)
			return err
		})
		if err != nil {
			return err
		}
		var ms []float64
		err = errors.Join(c.check(ctx), c.db.expect(ctx, "effects", int(p.next.Load()), `SELECT count(*) FROM `+c.schema+`.effect`),
			c.db.SelectContext(ctx, &ms, `SELECT date_part('epoch', pg_xact_commit_timestamp(xmin)) * 1000 - sent / 1000.0
				FROM `+c.schema+`.effect WHERE n >= $1`, measuredFrom))
		if err == nil {
			latency = summarize(ms)
		}
		return err
	})
	return rate, latency, err
}

func pathSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	const theirs, median = "Debezium and the tuned loop", "Median at half that rate, ms"
	for _, c := range []struct {
		row, relay string
		form       form
	}{{postroom, postroom, defaultForm}, {theirs, debezium, loopForm}} {
		rate, latency, err := r.wholePath(ctx, c.relay, c.form)
		if err != nil {
			return err
		}
		s.Add(c.row, report.Rate, rate)
		s.Add(c.row, median, latency.median)
		s.Add(c.row, "p99, ms", latency.p99)
	}
	s.AtLeast("Rate ÷ that of Debezium and the loop", s.Value(postroom, report.Rate)/s.Value(theirs, report.Rate), 1)
	s.AtMost("Median ÷ that of Debezium and the loop", s.Value(postroom, median)/s.Value(theirs, median), 1)
	return nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/bench/internal/peer"
	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/kafkaio"
)

// The forms of consumer, by the names that the tables give them.
const (
	loopForm      = "Hand-written loop"
	defaultForm   = report.DefaultForm
	sharedForm    = report.SharedForm
	batchForm     = report.BatchForm
	unguardedForm = "No deduplication"
)

// A consumer turns one load into rows of its table effect. It can be run several times, and goes on where it stopped.
type consumer struct {
	rig           *rig
	db            *database
	schema, group string
	load          *load
	pause         time.Duration // that each handler waits
	handled       atomic.Int64  // effects written, committed or not
}

func (r *rig) newConsumer(ctx context.Context, db *database, l *load, undo *closers) (*consumer, error) {
	schema, err := r.newSchema(ctx, db, true, undo)
	if err != nil {
		return nil, err
	}
	// The index is not unique, so that a repeated effect would be stored and found.
	return &consumer{rig: r, db: db, schema: schema, group: r.name("g"), load: l}, db.run(ctx,
		`CREATE TABLE `+schema+`.effect (n bigint NOT NULL, sent bigint NOT NULL)`, `CREATE INDEX ON `+schema+`.effect (n)`,
		`CREATE TABLE `+schema+`.seen (id uuid PRIMARY KEY)`)
}

func (c *consumer) effect(ctx context.Context, tx *sqlx.Tx, payload []byte) error {
	time.Sleep(c.pause)
	_, err := tx.ExecContext(ctx, `INSERT INTO `+c.schema+`.effect (n, sent) VALUES ($1, $2)`, numberOf(payload), sentAt(payload))
	c.handled.Add(1)
	return err
}

func (c *consumer) effects(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
	numbers, times := make([]int64, len(batch)), make([]int64, len(batch))
	for i, m := range batch {
		numbers[i], times[i] = numberOf(m.Payload), sentAt(m.Payload)
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO `+c.schema+`.effect (n, sent) SELECT * FROM unnest($1::bigint[], $2::bigint[])`,
		pq.Array(numbers), pq.Array(times))
	c.handled.Add(int64(len(batch)))
	return err
}

func (c *consumer) run(ctx context.Context, form string) error {
	other := peer.Consumer{
		DB: c.db.DB, Broker: c.rig.broker(), Topic: c.load.names[0], Group: c.group, Seen: c.schema + ".seen", Effect: c.effect,
	}
	switch form {
	case loopForm:
		return other.Loop(ctx)
	case unguardedForm:
		return other.Unguarded(ctx)
	}
	client, err := kafkaio.New(kafkaio.Config{Brokers: []string{c.rig.broker()}})
	if err != nil {
		return err
	}
	in, err := inbox.New(c.db.DB, "bench", inbox.Config{Schema: c.schema, SharedCommit: form == sharedForm, Logger: quiet})
	if err != nil {
		return err
	}
	if route := (inbox.Route{Topic: c.load.names[0]}); form == batchForm {
		in.HandleBatch(route, c.effects)
	} else {
		in.Handle(route, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error { return c.effect(ctx, tx, m.Payload) })
	}
	return in.Run(ctx, client.Source(kafkaio.SourceConfig{Group: c.group}))
}

// during runs the consumer while do runs. If the consumer ends early, so does do's context.
func (c *consumer) during(ctx context.Context, form string, do func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		running sync.WaitGroup
		failure error
	)
	running.Go(func() {
		if err := c.run(ctx, form); ctx.Err() == nil {
			failure = errors.Join(errors.New("the consumer stopped by itself"), err)
			stop()
		}
	})
	err := do(ctx)
	stop()
	running.Wait()
	if err = errors.Join(failure, err); err != nil {
		return fmt.Errorf("%s: %w", form, err)
	}
	return nil
}

func (c *consumer) committed(ctx context.Context) (int, error) {
	return c.db.number(ctx, `SELECT count(*) FROM `+c.schema+`.effect`)
}

func (c *consumer) awaitCommitted(ctx context.Context, n int) error {
	return until(ctx, fmt.Sprintf("%d effects", n), func() (bool, error) {
		if c.handled.Load() < int64(n) {
			return false, nil
		}
		got, err := c.committed(ctx)
		return got >= n, err
	})
}

// check fails if an effect was repeated, or if one is missing before the last of its key.
func (c *consumer) check(ctx context.Context) error {
	return c.db.expect(ctx, "keys with a missing or repeated effect", 0, fmt.Sprintf(`SELECT count(*) FROM (SELECT FROM %s.effect
		GROUP BY n %% %d HAVING count(*) <> count(DISTINCT n) OR count(*) <> max(n) / %[2]d + 1) wrong`, c.schema, c.load.keys))
}

// leadIn is how many effects come before the clock starts. It covers the first transactions
// on each partition, which an inbox marks beforehand in case the last process died of one.
func (c *consumer) leadIn(form string) int64 {
	const transactions = 250
	switch {
	case c.rig.short:
		return 20
	case form == loopForm || form == defaultForm:
		return transactions
	}
	return transactions * 100
}

// rate measures committed effects a second, from the end of the lead-in until the time is up or the
// topic's messages, of which there are total, run out.
func (c *consumer) rate(ctx context.Context, form string, total int) (rate float64, err error) {
	if err := c.rig.settle(ctx, c.db); err != nil {
		return 0, err
	}
	name := strings.ToLower(strings.Fields(form)[0])
	earlier := c.handled.Load()
	measure := func(ctx context.Context) error {
		if err := until(ctx, "the first effects", func() (bool, error) { return c.handled.Load() >= earlier+c.leadIn(form), nil }); err != nil {
			return err
		}
		start := time.Now()
		first, err := c.committed(ctx)
		if err != nil {
			return err
		}
		exhausted := false
		err = until(ctx, "the end of the run", func() (bool, error) {
			exhausted = c.handled.Load() >= int64(total)
			return exhausted || time.Since(start) >= c.rig.consumeSpan, nil
		})
		if err != nil {
			return err
		}
		// On a busy machine a short run can end before its first commit.
		err = until(ctx, "a commit while the clock runs", func() (bool, error) {
			took := time.Since(start)
			last, err := c.committed(ctx)
			rate = float64(last-first) / took.Seconds()
			return last > first, err
		})
		if err == nil && exhausted {
			err = c.awaitCommitted(ctx, total)
		}
		return err
	}
	if err := c.rig.sampled(name, func() error {
		return profiled(c.rig.profilePath(name), func() error { return c.during(ctx, form, measure) })
	}); err != nil {
		return 0, err
	}
	return rate, c.check(ctx)
}

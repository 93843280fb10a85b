package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/admin"
)

// A consumer turns one load into rows of its table effect. It can be run several times, and goes on where it stopped.
type consumer struct {
	rig           *rig
	db            *database
	via           access
	schema, group string
	insert        string // the effect
	load          *load
	pause         time.Duration // that each handler waits
	failing       atomic.Bool   // has the default form's handler fail for good
	handled       atomic.Int64  // effects written, committed or not
}

var errIntended = errors.New("an intended failure")

func (r *rig) newConsumer(ctx context.Context, db *database, l *load, migrated bool, undo *closers) (*consumer, error) {
	schema, err := r.newSchema(ctx, db, migrated, undo)
	if err != nil {
		return nil, err
	}
	c := &consumer{
		rig: r, db: db, via: access{addr: db.server.Addr()}, schema: schema, group: r.name("g"), load: l,
		insert: `INSERT INTO ` + schema + `.effect (n, sent) VALUES ($1, $2)`,
	}
	// The index is not unique, so that a repeated effect would be stored and found.
	return c, db.run(ctx, `CREATE TABLE `+schema+`.effect (n bigint NOT NULL, sent bigint NOT NULL)`, `CREATE INDEX ON `+schema+`.effect (n)`,
		`CREATE TABLE `+schema+`.seen (id uuid PRIMARY KEY)`)
}

// during has something run while do runs. If that ends early, so does do's context.
func during(ctx context.Context, run, do func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		running sync.WaitGroup
		failure error
	)
	running.Go(func() {
		if err := run(ctx); ctx.Err() == nil {
			failure = errors.Join(errors.New("it stopped by itself"), err)
			stop()
		}
	})
	err := do(ctx)
	stop()
	running.Wait()
	return errors.Join(failure, err)
}

func (c *consumer) during(ctx context.Context, f form, do func(context.Context) error) error {
	if err := during(ctx, func(ctx context.Context) error { return c.run(ctx, f) }, do); err != nil {
		return fmt.Errorf("%s: %w", f.row, err)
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
func (c *consumer) leadIn(f form) int64 {
	const transactions = 250
	switch {
	case c.rig.short:
		return 20
	case f.shared || f.batch:
		return transactions * 100
	}
	return transactions
}

// redriveOnceParked waits until each key's first message is a dead letter, with the rest behind it.
func (c *consumer) redriveOnceParked(ctx context.Context, total int) error {
	err := until(ctx, "the messages to be parked", func() (bool, error) {
		n, err := c.db.number(ctx, `SELECT count(*) FROM `+c.schema+`.parked`)
		return n == total, err
	})
	if err != nil {
		return err
	}
	c.failing.Store(false)
	operator, err := admin.New(c.db.DB, admin.Config{Schema: c.schema})
	if err != nil {
		return err
	}
	_, err = operator.Act(ctx, admin.Redrive, admin.Filter{Name: "bench"}, admin.Intent{Who: "bench", Why: "measure the release"})
	return err
}

// rate measures committed effects, of which the topic has total.
func (c *consumer) rate(ctx context.Context, f form, total int) (s speed, err error) {
	earlier := c.handled.Load()
	c.failing.Store(f == parkedForm)
	err = c.during(ctx, f, func(ctx context.Context) (err error) {
		if f == parkedForm {
			if err := c.redriveOnceParked(ctx, total); err != nil {
				return err
			}
		}
		s, err = c.rig.timed(ctx, f.name, work{c.db, &c.handled, c.committed, earlier + c.leadIn(f), total})
		return err
	})
	if err != nil {
		return s, err
	}
	return s, c.check(ctx)
}

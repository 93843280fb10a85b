package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/bench/internal/peer"
	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/retry"
)

// A form is one way to consume.
type form struct {
	name, row          string // for --only, and for the tables
	pgx, shared, batch bool
}

var (
	loopForm      = form{name: "loop", row: report.TunedLoop, pgx: true}
	defaultForm   = form{name: "pgio", row: report.DefaultForm}
	pgxForm       = form{name: "pgx", row: report.PgxForm, pgx: true}
	parkedForm    = form{name: "parked", row: report.ParkedForm}
	sharedForm    = form{name: "shared", row: report.SharedForm, shared: true}
	sharedPgxForm = form{name: "shared-pgx", row: report.SharedForm + " on pgx", shared: true, pgx: true}
	batchForm     = form{name: "batch", row: report.BatchForm, batch: true}
	unguardedForm = form{name: "unguarded", row: "No deduplication", shared: true}
)

// run consumes until ctx ends, on a pool of its own.
func (c *consumer) run(ctx context.Context, f form) error {
	topic := c.load.names[0]
	client, err := kafkaio.New(kafkaio.Config{Brokers: []string{c.rig.broker()}})
	if err != nil {
		return err
	}
	source, route := client.Source(kafkaio.SourceConfig{Group: c.group}), inbox.Route{Topic: topic}
	cfg := inbox.Config{Schema: c.schema, SharedCommit: f.shared, Logger: quiet}
	if f == parkedForm {
		cfg.Logger = silent // its dead letters are intended
	}
	if f.pgx {
		pool, err := c.via.pgx(ctx)
		if err != nil {
			return err
		}
		defer pool.Close()
		if f == loopForm {
			return peer.Loop{Pool: pool, Broker: c.rig.broker(), Topic: topic, Group: c.group, Seen: c.schema + ".seen", Effect: c.pgxEffect}.Run(ctx)
		}
		in, err := pgxinbox.New(pool, "bench", cfg)
		if err != nil {
			return err
		}
		in.Handle(route, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error { return c.pgxEffect(ctx, tx, m.Payload) })
		return in.Run(ctx, source)
	}
	db, err := c.via.pgio()
	if err != nil {
		return err
	}
	defer db.Close()
	if f == unguardedForm {
		return peer.Unguarded(ctx, db, c.rig.broker(), topic, c.effect)
	}
	in, err := inbox.New(db, "bench", cfg)
	if err != nil {
		return err
	}
	if f.batch {
		in.HandleBatch(route, c.effects)
	} else {
		in.Handle(route, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error { return c.effect(ctx, tx, m.Payload) })
	}
	return in.Run(ctx, source)
}

func (c *consumer) effect(ctx context.Context, tx *sqlx.Tx, payload []byte) error {
	if c.failing.Load() {
		return retry.Permanent(errIntended)
	}
	time.Sleep(c.pause)
	_, err := tx.ExecContext(ctx, c.insert, numberOf(payload), sentAt(payload))
	c.handled.Add(1)
	return err
}

func (c *consumer) pgxEffect(ctx context.Context, tx pgx.Tx, payload []byte) error {
	time.Sleep(c.pause)
	_, err := tx.Exec(ctx, c.insert, numberOf(payload), sentAt(payload))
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

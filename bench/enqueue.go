package main

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/internal/pgtx"
	"github.com/postroom/postroom/outbox"
)

type enqueuer func(context.Context, *sqlx.Tx, outbox.Message) error

func ordersTable(schema string) string {
	return `CREATE TABLE ` + schema + `.orders (id bigserial PRIMARY KEY, customer bigint NOT NULL, cents bigint NOT NULL)`
}

// business commits an order and message n.
func business(ctx context.Context, db *database, schema string, l *load, n int, enqueue enqueuer) error {
	return pgtx.Run(ctx, db.DB, func(tx *sqlx.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO `+schema+`.orders (customer, cents) VALUES ($1, $2)`, n%l.keys, n); err != nil {
			return err
		}
		return enqueue(ctx, tx, l.message(n))
	})
}

// flatOut has each writer call write for d, with numbers drawn from next.
func flatOut(ctx context.Context, d time.Duration, next *atomic.Int64, write func(ctx context.Context, n int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	end := time.Now().Add(d)
	for range writers {
		group.Go(func() error {
			for time.Now().Before(end) {
				if err := write(ctx, int(next.Add(1)-1)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func enqueueSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	if err := r.enqueueRates(ctx, s, "Relay stopped", false); err != nil {
		return err
	}
	if err := r.enqueueRates(ctx, s, report.RelayRunning, true); err != nil {
		return err
	}
	if err := r.withSlowFsync(ctx, func() error { return r.enqueueRates(ctx, s, "Relay running, slow fsync", true) }); err != nil {
		return err
	}
	return r.batchStatements(ctx, s)
}

func (r *rig) enqueueRates(ctx context.Context, s *report.Sheet, row string, running bool) error {
	return r.withRelay(ctx, postroom, direct, standard, func(p *relayProcess, l *load) error {
		err := p.db.run(ctx, ordersTable(p.schema), `CREATE TABLE `+p.schema+`.plain (seq bigserial PRIMARY KEY,
			at timestamptz NOT NULL DEFAULT now(), topic text NOT NULL, message_id text NOT NULL, type text, key bytea, payload bytea)`)
		if err != nil {
			return err
		}
		var plainRows, enqueued atomic.Int64
		forms := []struct {
			next    *atomic.Int64
			enqueue enqueuer
			commits int64
			took    time.Duration
		}{
			{next: &plainRows, enqueue: func(ctx context.Context, tx *sqlx.Tx, m outbox.Message) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO `+p.schema+`.plain (topic, message_id, type, key, payload) VALUES ($1, $2, $3, $4, $5)`,
					m.Topic, uuid.Must(uuid.NewV7()).String(), m.Type, m.Key, m.Payload)
				return err
			}},
			{next: &enqueued, enqueue: p.enqueue},
			{next: &enqueued, enqueue: func(ctx context.Context, tx *sqlx.Tx, m outbox.Message) error {
				_, err := tx.ExecContext(ctx, `SELECT `+p.schema+`.enqueue($1, $2, $3, $4)`, m.Topic, m.Payload, m.Key, m.Type)
				return err
			}},
		}
		if !running {
			// Ended and not frozen, since writers would ring the doorbell of a frozen relay.
			if err := p.process.Stop(syscall.SIGTERM, patience); err != nil {
				return err
			}
		}
		if err := r.settle(ctx, p.db); err != nil {
			return err
		}
		// The forms take turns, so that a drift of the machine touches all alike. The first rounds warm up.
		const warmUp, rounds = 2, 8
		for round := range warmUp + rounds {
			for i := range forms {
				f := &forms[i]
				before, start := f.next.Load(), time.Now()
				err := flatOut(ctx, r.enqueueSpan/rounds, f.next, func(ctx context.Context, n int) error {
					return business(ctx, p.db, p.schema, l, n, f.enqueue)
				})
				if err != nil {
					return err
				}
				if round >= warmUp {
					f.commits, f.took = f.commits+f.next.Load()-before, f.took+time.Since(start)
				}
			}
		}
		total := int(enqueued.Load())
		if running {
			err = r.read(ctx, l.checker(total, false), total, nil)
		} else {
			err = p.db.expect(ctx, "enqueued messages", total, `SELECT count(*) FROM `+p.schema+`.outbox WHERE topic = '`+l.names[0]+`'`)
		}
		if err != nil {
			return err
		}
		if err := p.db.expect(ctx, "plain rows", int(plainRows.Load()), `SELECT count(*) FROM `+p.schema+`.plain`); err != nil {
			return err
		}
		rate := func(i int) float64 { return float64(forms[i].commits) / forms[i].took.Seconds() }
		s.Add(row, "Plain insert, commits/s", rate(0))
		s.Add(row, report.GoCommits, rate(1))
		s.Add(row, "From SQL, commits/s", rate(2))
		s.AtLeast(row+": from Go ÷ plain", rate(1)/rate(0), 0.9)
		s.AtLeast(row+": from SQL ÷ plain", rate(2)/rate(0), 0.85)
		return nil
	})
}

func (d *database) expect(ctx context.Context, what string, want int, query string) error {
	got, err := d.number(ctx, query)
	if err == nil && got != want {
		err = fmt.Errorf("there are %d %s, not %d", got, what, want)
	}
	return err
}

type countingTx struct {
	outbox.Tx
	statements int
}

func (c *countingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	c.statements++
	return c.Tx.ExecContext(ctx, query, args...)
}

func (r *rig) batchStatements(ctx context.Context, s *report.Sheet) error {
	var undo closers
	defer undo.close()
	schema, err := r.newSchema(ctx, r.pg, true, &undo)
	if err != nil {
		return err
	}
	box, err := outbox.New(outbox.Config{Schema: schema})
	if err != nil {
		return err
	}
	l, batch := makeLoad("batch", standard), make([]outbox.Message, 100)
	for n := range batch {
		batch[n] = l.message(n)
	}
	var counted countingTx
	err = pgtx.Run(ctx, r.pg.DB, func(tx *sqlx.Tx) error {
		counted.Tx = tx
		return box.Enqueue(ctx, &counted, batch...)
	})
	if err != nil {
		return err
	}
	s.AtMost("Statements for a batch of 100", float64(counted.statements), 1)
	return r.pg.expect(ctx, "messages of the batch", len(batch), `SELECT count(*) FROM `+schema+`.outbox`)
}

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

	"github.com/postroom/postroom/bench/internal/pipeline"
	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/internal/pg/pgtx"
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

// An enqueueTask is one row of the table.
type enqueueTask struct {
	row     string
	running bool // the relay
	// crowd uses 64 writers, and measures NOTIFY in place of SQL. It has no targets.
	crowd bool
}

func enqueueSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	measure := func(tasks ...enqueueTask) error {
		for _, t := range tasks {
			if err := r.enqueueRates(ctx, s, t); err != nil {
				return err
			}
		}
		return nil
	}
	if err := measure(enqueueTask{row: "Relay stopped"}, enqueueTask{row: report.RelayRunning, running: true}); err != nil {
		return err
	}
	err := r.withSlowFsync(ctx, func() error {
		tasks := []enqueueTask{{row: "Relay running, slow fsync", running: true}, {row: "The same, 64 writers", running: true, crowd: true}}
		if r.short {
			tasks = tasks[:1]
		}
		return measure(tasks...)
	})
	if err != nil {
		return err
	}
	return r.batchStatements(ctx, s)
}

// An enqueueForm is one way to write a message, and what it has done so far.
type enqueueForm struct {
	column  string
	next    *atomic.Int64
	enqueue enqueuer
	commits int64
	took    time.Duration
}

func (f *enqueueForm) rate() float64 { return float64(f.commits) / f.took.Seconds() }

func (r *rig) enqueueRates(ctx context.Context, s *report.Sheet, t enqueueTask) error {
	return r.withRelay(ctx, postroom, direct, standard, func(p *relayProcess, l *load) error {
		err := p.db.run(ctx, ordersTable(p.schema), `CREATE TABLE `+p.schema+`.plain (seq bigserial PRIMARY KEY,
			at timestamptz NOT NULL DEFAULT now(), topic text NOT NULL, message_id text NOT NULL, type text, key bytea, payload bytea)`)
		if err != nil {
			return err
		}
		insert := func(suffix string) enqueuer {
			return func(ctx context.Context, tx *sqlx.Tx, m outbox.Message) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO `+p.schema+`.plain (topic, message_id, type, key, payload) VALUES ($1, $2, $3, $4, $5)`+suffix,
					m.Topic, uuid.Must(uuid.NewV7()).String(), m.Type, m.Key, m.Payload)
				return err
			}
		}
		var plainRows, enqueued atomic.Int64
		plain := &enqueueForm{column: "Plain insert, commits/s", next: &plainRows, enqueue: insert("")}
		fromGo := &enqueueForm{column: report.GoCommits, next: &enqueued, enqueue: p.enqueue}
		other := &enqueueForm{column: "From SQL, commits/s", next: &enqueued, enqueue: func(ctx context.Context, tx *sqlx.Tx, m outbox.Message) error {
			_, err := tx.ExecContext(ctx, `SELECT `+p.schema+`.enqueue($1, $2, $3, $4)`, m.Topic, m.Payload, m.Key, m.Type)
			return err
		}}
		n := pipeline.Writers
		if t.crowd {
			n, other = 64, &enqueueForm{column: "Plain with NOTIFY, commits/s", next: &plainRows, enqueue: insert(` RETURNING pg_notify('plain', '')`)}
		}
		if !t.running {
			// Ended and not frozen, since writers would ring the doorbell of a frozen relay.
			if err := p.process.Stop(syscall.SIGTERM, patience); err != nil {
				return err
			}
		}
		if err := r.takeTurns(ctx, p, l, n, plain, fromGo, other); err != nil {
			return err
		}
		total := int(enqueued.Load())
		if t.running {
			err = r.read(ctx, l.checker(total, false), total, nil)
		} else {
			err = p.db.expect(ctx, "enqueued messages", total, `SELECT count(*) FROM `+p.schema+`.outbox WHERE topic = '`+l.names[0]+`'`)
		}
		if err != nil {
			return err
		}
		for _, f := range []*enqueueForm{plain, fromGo, other} {
			s.Add(t.row, f.column, f.rate())
		}
		if !t.crowd {
			s.AtLeast(t.row+": from Go ÷ plain", fromGo.rate()/plain.rate(), 0.9)
			s.AtLeast(t.row+": from SQL ÷ plain", other.rate()/plain.rate(), 0.85)
		}
		return p.db.expect(ctx, "plain rows", int(plainRows.Load()), `SELECT count(*) FROM `+p.schema+`.plain`)
	})
}

// takeTurns runs the forms in slices, so that a drift of the machine touches all alike. The first round warms up.
func (r *rig) takeTurns(ctx context.Context, p *relayProcess, l *load, writers int, forms ...*enqueueForm) error {
	const rounds = 12
	for round := range rounds + 1 {
		if round == 1 {
			if err := r.settle(ctx, p.db); err != nil {
				return err
			}
		}
		for _, f := range forms {
			before, start := f.next.Load(), time.Now()
			err := pipeline.FlatOut(ctx, writers, r.enqueueSpan/rounds, f.next, func(ctx context.Context, n int) error {
				return business(ctx, p.db, p.schema, l, n, f.enqueue)
			})
			if err != nil {
				return err
			}
			if round > 0 {
				f.commits, f.took = f.commits+f.next.Load()-before, f.took+time.Since(start)
			}
		}
	}
	return nil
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

package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/bench/internal/peer"
	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/pgxonce"
)

type (
	payment struct{ Cents int }
	receipt struct{ Cents int }
)

// The forms of worker.
var (
	handWorker = form{name: "loop", row: handWritten, pgx: true}
	pgioWorker = form{name: "pgio", row: report.Postroom}
	pgxWorker  = form{name: "pgx", row: report.PostroomPgx, pgx: true}
)

var operationSettings = []setting{
	{name: "direct", column: report.Operations},
	{name: "pooled", column: report.Pooled, suffix: ", behind PgBouncer", pooled: true},
	{name: "handler", column: "5 ms call", suffix: ", 5 ms call", pause: 5 * time.Millisecond},
}

func operationsSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	for _, in := range operationSettings {
		if r.skips(in) {
			continue
		}
		in.forms = []form{pgioWorker, handWorker, pgxWorker}
		speeds, err := r.turnsIn(ctx, in, r.operate)
		if err != nil {
			return fmt.Errorf("%s: %w", in.name, err)
		}
		recordSpeeds(s, in, speeds, handWorker, pgioWorker, pgxWorker)
		for _, f := range []form{pgioWorker, pgxWorker} {
			if of, over := speeds[f].rate, speeds[handWorker].rate; of > 0 && over > 0 {
				s.AtLeast(f.row+" ÷ hand-written"+in.suffix, of/over, 0.8)
			}
		}
	}
	return nil
}

// operate measures how fast a worker completes operations that wait for it.
func (r *rig) operate(ctx context.Context, f form, via access, pause time.Duration) (s speed, err error) {
	var undo closers
	defer undo.close()
	schema, err := r.newSchema(ctx, r.pg, f != handWorker, &undo)
	if err != nil {
		return s, err
	}
	w := &worker{rig: r, form: f, via: via, schema: schema, pause: pause}
	if err := w.fill(ctx); err != nil {
		return s, err
	}
	const finished = `.operation WHERE state = 'succeeded'`
	err = during(ctx, w.run, func(ctx context.Context) (err error) {
		committed := func(ctx context.Context) (int, error) {
			return r.pg.number(ctx, `SELECT count(*) FROM `+schema+finished)
		}
		s, err = r.timed(ctx, f.name, work{r.pg, &w.calls, committed, int64(r.operations / 100), r.operations})
		return err
	})
	if err != nil {
		return s, fmt.Errorf("%s: %w", f.row, err)
	}
	return s, r.pg.expect(ctx, "operations that were completed by one call", int(w.calls.Load()), `SELECT count(*) FROM `+schema+finished+` AND attempts = 1`)
}

// A worker completes the operations of one schema.
type worker struct {
	rig    *rig
	form   form
	via    access
	schema string
	pause  time.Duration // that each call takes
	calls  atomic.Int64
}

func (w *worker) call(p payment) receipt {
	time.Sleep(w.pause)
	w.calls.Add(1)
	return receipt(p)
}

func (w *worker) declare(store *once.Store) (*once.Operation[payment, receipt], error) {
	return once.Declare(store, once.Spec[payment, receipt]{Name: "charge", Call: func(_ context.Context, req once.Request[payment]) (once.Result[receipt], error) {
		return once.Result[receipt]{Value: w.call(req.Input)}, nil
	}})
}

// fill submits one operation and copies its rows, which is many times quicker than submitting each.
func (w *worker) fill(ctx context.Context) error {
	db, table := w.rig.pg, w.schema+".operation"
	if w.form == handWorker {
		return db.run(ctx, peer.JobTable(table), fmt.Sprintf(
			`INSERT INTO %s (key, input) SELECT 'order/' || n, '{"Cents":100}' FROM generate_series(1, %d) n; ANALYZE %[1]s`, table, w.rig.operations))
	}
	store, err := once.New(db.DB, once.Config{Schema: w.schema, Logger: quiet})
	if err != nil {
		return err
	}
	charge, err := w.declare(store)
	if err != nil {
		return err
	}
	if err := pgtx.Run(ctx, db.DB, func(tx *sqlx.Tx) error { return charge.Submit(ctx, tx, "order/1", payment{100}) }); err != nil {
		return err
	}
	return db.run(ctx, fmt.Sprintf(`SET LOCAL session_replication_role = replica;
		INSERT INTO %[1]s SELECT copied.* FROM %[1]s o, generate_series(2, %[2]d) n,
			json_populate_record(o, json_build_object('key', 'order/' || n, 'next_at', clock_timestamp())) copied;
		INSERT INTO %[1]s_event (name, key, from_state, to_state, actor, who, cause)
			SELECT name, 'order/' || n, from_state, to_state, actor, who, cause FROM %[1]s_event, generate_series(2, %[2]d) n;
		ANALYZE %[1]s`, table, w.rig.operations))
}

func (w *worker) run(ctx context.Context) error {
	cfg := once.Config{Schema: w.schema, Logger: quiet}
	runStore := func(store *once.Store, err error) error {
		if err == nil {
			_, err = w.declare(store)
		}
		if err != nil {
			return err
		}
		return store.Run(ctx)
	}
	if !w.form.pgx {
		db, err := w.via.pgio()
		if err != nil {
			return err
		}
		defer db.Close()
		return runStore(once.New(db, cfg))
	}
	pool, err := w.via.pgx(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	if w.form == handWorker {
		return peer.CallJobs(ctx, pool, w.schema+".operation", w.call)
	}
	return runStore(pgxonce.New(pool, cfg))
}

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/bench/internal/peer"
	"github.com/postroom/postroom/bench/internal/pipeline"
	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/pgxoutbox"
)

// A path is a relay, and the application at both of its ends.
type path struct{ name, row, relay string }

var (
	releasedPath = path{"released", report.Released, released}
	pgioPath     = path{"pgio", report.Postroom, postroom}
	pgxPath      = path{"pgx", report.PostroomPgx, postroom}
	debeziumPath = path{"loop", report.DebeziumLoop, debezium}
)

// offered is the rate at which latency is measured.
const offered = 500

// A pathResult is one turn's figures.
type pathResult struct {
	rate float64
	delays
}

func pathSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	paths := []path{releasedPath, pgioPath, pgxPath, debeziumPath}
	if !r.short && !r.pathRehearsed && r.only.has(debeziumPath.name) {
		// Untimed, since the JVMs compile anew for messages that come one by one.
		r.pathRehearsed = true
		if _, err := r.wholePath(ctx, debeziumPath, false, 2); err != nil {
			return err
		}
	}
	for _, in := range settings[:2] {
		results := map[path]pathResult{}
		for _, p := range inTurn(r, paths) {
			// A short run has no time to build the release, nor for more than one path behind the pooler.
			skipped := r.short && len(r.only) == 0 && (p == releasedPath || in.pooled != (p == pgxPath))
			if skipped || !r.where.has(in.name) || !r.only.has(p.name) {
				continue
			}
			var err error
			if results[p], err = r.wholePath(ctx, p, in.pooled, 1); err != nil {
				return fmt.Errorf("%s%s: %w", p.row, in.suffix, err)
			}
		}
		for _, p := range paths {
			if got, ok := results[p]; ok {
				s.Add(p.row+in.suffix, report.Rate, got.rate)
				s.Add(p.row+in.suffix, report.MedianOffered, got.median)
				s.Add(p.row+in.suffix, "p99, ms", got.p99)
			}
		}
		pathTargets(s, results, in.suffix)
	}
	return nil
}

// pathTargets compares the paths that have the same driver, and the rate on pgio with Debezium's too.
func pathTargets(s *report.Sheet, results map[path]pathResult, suffix string) {
	onPgio, onPgx, before, theirs := results[pgioPath], results[pgxPath], results[releasedPath], results[debeziumPath]
	if onPgio.rate > 0 && before.rate > 0 {
		s.AtLeast("Rate ÷ the released build's"+suffix, onPgio.rate/before.rate, 2)
	}
	if onPgio.rate > 0 && theirs.rate > 0 {
		s.AtLeast("Rate ÷ that of Debezium and the loop"+suffix, onPgio.rate/theirs.rate, 1)
	}
	if onPgx.rate > 0 && theirs.rate > 0 {
		s.AtLeast("On pgx: rate ÷ that of Debezium and the loop"+suffix, onPgx.rate/theirs.rate, 1)
		s.AtMost("On pgx: median ÷ theirs"+suffix, onPgx.median/theirs.median, 1)
		s.AtMost("On pgx: p99 ÷ theirs"+suffix, onPgx.p99/theirs.p99, 1)
	}
}

// wholePath gives p one turn, so many times longer than usual.
func (r *rig) wholePath(ctx context.Context, p path, behindPooler bool, longer time.Duration) (result pathResult, err error) {
	via := direct // Debezium's replication cannot pass a pooler
	if behindPooler && p.relay == released {
		via = pooled
	} else if behindPooler && p.relay == postroom {
		via = pooledListening
	}
	err = r.withRelay(ctx, p.relay, via, standard, func(relay *relayProcess, l *load) error {
		var undo closers
		defer undo.close()
		c, err := r.newConsumer(ctx, relay.db, l, false, &undo)
		if err != nil {
			return err
		}
		if c.via, err = c.db.access(ctx, behindPooler, 0, &undo); err != nil {
			return err
		}
		if err := c.db.run(ctx, ordersTable(c.schema)); err != nil {
			return err
		}
		r.awaitCalm(ctx, r.turn/2)
		var done pipeline.Result
		err = profiled(r.profilePath(p.name), func() (err error) {
			done, err = r.runPlan(ctx, p, c.via, pipeline.Plan{
				Broker: r.broker(), Topic: l.names[0], Group: c.group, Schema: relay.schema, AppSchema: c.schema,
				Keys: l.keys, Type: eventType, Filler: l.filler, LeadIn: 2 * r.turn, Span: 4 * r.turn * longer, Offered: offered,
			})
			return err
		})
		if err != nil {
			return fmt.Errorf("%w\n%s", err, relay.log())
		}
		var ms []float64
		err = errors.Join(c.check(ctx), c.db.expect(ctx, "effects", done.Total, `SELECT count(*) FROM `+c.schema+`.effect`),
			c.db.SelectContext(ctx, &ms, `SELECT date_part('epoch', pg_xact_commit_timestamp(xmin)) * 1000 - sent / 1000.0
				FROM `+c.schema+`.effect WHERE n >= $1`, done.TimedFrom))
		if err == nil {
			result = pathResult{done.Rate, summarize(ms)}
		}
		return err
	})
	return result, err
}

func (r *rig) runPlan(ctx context.Context, p path, via access, plan pipeline.Plan) (pipeline.Result, error) {
	switch plan.URL = via.url(); p {
	case pgioPath:
		return pipeline.OnPgio(ctx, plan)
	case releasedPath:
		return r.onReleasedBuild(ctx, plan)
	}
	producing, err := via.pgx(ctx)
	if err != nil {
		return pipeline.Result{}, err
	}
	defer producing.Close()
	consuming, err := via.pgx(ctx)
	if err != nil {
		return pipeline.Result{}, err
	}
	defer consuming.Close()
	return onPgx(ctx, plan, producing, consuming, p == debeziumPath)
}

func (r *rig) onReleasedBuild(ctx context.Context, plan pipeline.Plan) (result pipeline.Result, err error) {
	dir, errBuild := r.programs(ctx, released)
	input, err := json.Marshal(plan)
	if err = errors.Join(errBuild, err); err != nil {
		return result, err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(dir, "released"))
	cmd.Stdin = bytes.NewReader(input)
	out, err := output(cmd)
	if err == nil {
		err = json.Unmarshal([]byte(out), &result)
	}
	return result, err
}

// onPgx carries out the plan with Postroom, or else with Debezium's table and the tuned loop.
func onPgx(ctx context.Context, plan pipeline.Plan, producing, consuming *pgxpool.Pool, theirs bool) (pipeline.Result, error) {
	box, err := pgxoutbox.New(outbox.Config{Schema: plan.Schema})
	if err != nil {
		return pipeline.Result{}, err
	}
	enqueue := func(ctx context.Context, tx pgx.Tx, m outbox.Message) error {
		if !theirs {
			return box.Enqueue(ctx, tx, m)
		}
		_, err := tx.Exec(ctx, debeziumInsert+`VALUES ($1, $2, $3, $4, $5)`, uuid.Must(uuid.NewV7()).String(), m.Topic, m.Type, string(m.Key), m.Payload)
		return err
	}
	order, insert := plan.OrderSQL(), plan.EffectSQL()
	return plan.Run(ctx, pipeline.Service{
		Write: func(ctx context.Context, n int) error {
			return pgx.BeginFunc(ctx, producing, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, order, n%plan.Keys, n); err != nil {
					return err
				}
				return enqueue(ctx, tx, plan.OutboxMessage(n))
			})
		},
		Consume: func(ctx context.Context, handled func()) error {
			effect := func(ctx context.Context, tx pgx.Tx, payload []byte) error {
				defer handled()
				n, sent := pipeline.Head(payload)
				_, err := tx.Exec(ctx, insert, n, sent)
				return err
			}
			if theirs {
				return peer.Loop{Pool: consuming, Broker: plan.Broker, Topic: plan.Topic, Group: plan.Group, Seen: plan.AppSchema + ".seen", Effect: effect}.Run(ctx)
			}
			in, err := pgxinbox.New(consuming, "bench", plan.InboxConfig())
			if err != nil {
				return err
			}
			in.Handle(inbox.Route{Topic: plan.Topic}, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error { return effect(ctx, tx, m.Payload) })
			return plan.RunInbox(ctx, in.Run)
		},
		Committed: func(ctx context.Context) (n int, err error) {
			err = producing.QueryRow(ctx, `SELECT count(*) FROM `+plan.AppSchema+`.effect`, pgx.QueryExecModeSimpleProtocol).Scan(&n)
			return n, err
		},
	})
}

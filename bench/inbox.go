package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroom/postroom/bench/internal/report"
)

// A setting is a column of the inbox's table.
type setting struct {
	name, column, suffix string // for --where, for the table, and for its targets
	pooled, slowFsync    bool
	delay, pause         time.Duration
	forms                []form  // each near the one that it is compared with
	least                float64 // in place of the usual targets, unless zero
}

var settings = []setting{
	{name: "direct", column: report.Rate, forms: []form{parkedForm, defaultForm, loopForm, pgxForm, batchForm, sharedPgxForm, sharedForm, unguardedForm}},
	{name: "pooled", column: report.Pooled, suffix: ", behind PgBouncer", pooled: true, forms: []form{parkedForm, defaultForm, loopForm, pgxForm, batchForm, sharedForm}},
	{name: "delayed", column: "1 ms added", suffix: ", 1 ms added", delay: time.Millisecond, least: 1.25, forms: []form{defaultForm, loopForm, pgxForm}},
	{name: "delayed-pooled", column: "Both", suffix: ", 1 ms added, behind PgBouncer", delay: time.Millisecond, pooled: true, least: 1.25, forms: []form{defaultForm, loopForm, pgxForm}},
	{name: "fsync", column: "Slow fsync", suffix: ", slow fsync", slowFsync: true, forms: []form{defaultForm, loopForm}},
	{name: "handler", column: "5 ms handler", suffix: ", 5 ms handler", pause: 5 * time.Millisecond, forms: []form{defaultForm, loopForm}},
}

// skips leaves a short run only the direct setting, unless it asks for others.
func (r *rig) skips(in setting) bool {
	return !r.where.has(in.name) || r.short && len(r.where) == 0 && in.name != "direct"
}

// inboxRatios are the targets. One applies in each setting that has both of its forms.
var inboxRatios = []struct {
	name     string
	of, over form
	least    float64
}{
	{"Default form ÷ the tuned loop", defaultForm, loopForm, 0.9},
	{"Default form on pgx ÷ the tuned loop", pgxForm, loopForm, 1},
	{"Shared commit ÷ the tuned loop", sharedForm, loopForm, 4},
	{"Batch handler ÷ the tuned loop", batchForm, loopForm, 12},
	{"Parked followers released ÷ the default form", parkedForm, defaultForm, 0.8},
	{"Shared commit ÷ no deduplication", sharedForm, unguardedForm, 0.7},
}

// fewKeys has too few keys for their failures to slow the consumer down.
var fewKeys = shape{bytes: 256, keys: 48, topics: 1, partitions: 6}

func inboxSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	rows := []form{loopForm, defaultForm, pgxForm, sharedForm, sharedPgxForm, batchForm, parkedForm, unguardedForm}
	for _, in := range settings {
		if r.skips(in) {
			continue
		}
		speeds, err := r.turnsIn(ctx, in, r.consume)
		if err != nil {
			return fmt.Errorf("%s: %w", in.name, err)
		}
		recordSpeeds(s, in, speeds, rows...)
		for _, t := range inboxRatios {
			if of, over := speeds[t.of].rate, speeds[t.over].rate; of > 0 && over > 0 {
				s.AtLeast(t.name+in.suffix, of/over, cmp.Or(in.least, t.least))
			}
		}
	}
	return nil
}

func (r *rig) consume(ctx context.Context, f form, via access, pause time.Duration) (speed, error) {
	look, total := standard, r.records
	if f == parkedForm {
		look, total = fewKeys, r.followers
	}
	l, err := r.fullTopic(ctx, look, total)
	if err != nil {
		return speed{}, err
	}
	var undo closers
	defer undo.close()
	c, err := r.newConsumer(ctx, r.pg, l, f != loopForm && f != unguardedForm, &undo)
	if err != nil {
		return speed{}, err
	}
	c.via, c.pause = via, pause
	return c.rate(ctx, f, total)
}

// fullTopic returns a load of n messages, which is made once and read by many groups.
func (r *rig) fullTopic(ctx context.Context, s shape, n int) (l *load, err error) {
	if l = r.topics[s]; l == nil {
		if l, err = r.produce(ctx, s, n, timeOrdered); err == nil {
			r.topics[s] = l
			r.awaitCalm(ctx, 3*time.Second)
		}
	}
	return l, err
}

func storedSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	if err := r.warmBroker(ctx); err != nil {
		return err
	}
	defer func(usual time.Duration) { r.turn = usual }(r.turn)
	r.turn *= 4 // long enough for several purges
	for _, ids := range []idKind{timeOrdered, random} {
		if err := r.storedRates(ctx, s, ids); err != nil {
			return fmt.Errorf("%s ids: %w", ids.name, err)
		}
	}
	return nil
}

func (r *rig) storedRates(ctx context.Context, s *report.Sheet, ids idKind) error {
	l, err := r.produce(ctx, standard, r.records, ids)
	if err != nil {
		return err
	}
	defer r.dropLoad(ctx, l)
	var undo closers
	defer undo.close()
	empty, err := r.newConsumer(ctx, r.pg, l, true, &undo)
	if err != nil {
		return err
	}
	full, err := r.newConsumer(ctx, r.pg, l, true, &undo)
	if err != nil {
		return err
	}
	if err := full.storeIDs(ctx, ids, r.storedIDs); err != nil {
		return err
	}
	expiredSQL := `SELECT count(*) FROM ` + full.schema + `.inbox WHERE scope_id = (SELECT max(id) FROM ` + full.schema + `.inbox_scope)
		AND kept_from < now() - interval '14 days'`
	expired := r.storedIDs / expiredShare
	for _, form := range []form{defaultForm, sharedForm} {
		if err := r.settle(ctx, r.pg); err != nil {
			return err
		}
		// One straight after the other, so that the machine has little time to drift.
		fast, err := empty.rate(ctx, form, r.records)
		if err != nil {
			return err
		}
		slow, err := full.rate(ctx, form, r.records)
		if err != nil {
			return err
		}
		left, err := r.pg.number(ctx, expiredSQL)
		if err != nil {
			return err
		}
		if !r.short && (left == expired || left == 0) {
			return errors.New("purging did not run for the whole measurement")
		}
		row := form.row + ", " + ids.name + " ids"
		s.Add(row, "Empty table, messages/s", fast.rate)
		s.Add(row, "Full table, messages/s", slow.rate)
		s.Add(row, "Ids purged meanwhile", float64(expired-left))
		s.AtLeast(row+": full ÷ empty", slow.rate/fast.rate, 0.7)
		expired = left
	}
	// Taken from a table and indexes that grew by real claims.
	size, err := r.pg.number(ctx, fmt.Sprintf(`SELECT pg_total_relation_size('%s.inbox') / count(*) FROM %[1]s.inbox`, empty.schema))
	s.Note(report.IDBytes(ids.name), float64(size))
	return err
}

// One in expiredShare of the stored ids is past its retention.
const expiredShare = 2

// storeIDs gives a new consumer n old claims. The indexes are built afterwards, which is many times
// quicker, and no tighter than if they had grown.
func (c *consumer) storeIDs(ctx context.Context, ids idKind, n int) error {
	// Its first effect makes the claims' scope. Then it starts again.
	err := c.during(ctx, defaultForm, func(ctx context.Context) error { return c.awaitCommitted(ctx, 1) })
	if err != nil {
		return err
	}
	c.group = c.rig.name("g")
	c.handled.Store(0)
	table := c.schema + ".inbox"
	var indexes []struct{ Drop, Build string }
	err = c.db.SelectContext(ctx, &indexes, `SELECT
		CASE WHEN indisprimary THEN format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass, relname)
			ELSE format('DROP INDEX %s', indexrelid::regclass) END AS drop,
		pg_get_indexdef(indexrelid) || CASE WHEN indisprimary THEN format(
			' WITH (fillfactor = %s); ALTER INDEX %s RESET (fillfactor); ALTER TABLE %s ADD PRIMARY KEY USING INDEX %I',
			$2::int, indexrelid::regclass, indrelid::regclass, relname) ELSE '' END AS build
		FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1::regclass`, table, ids.fill)
	if err != nil {
		return err
	}
	statements := []string{`TRUNCATE ` + table + `, ` + c.schema + `.effect, ` + c.schema + `.inbox_running`}
	for _, index := range indexes {
		statements = append(statements, index.Drop)
	}
	// A thousand claims for each second; the expired ones 20 days ago, and the rest 10.
	statements = append(statements, fmt.Sprintf(`INSERT INTO %s
		(handled_at, message_time, kept_from, digest, consumer_id, scope_id, replay_id, version, id)
		SELECT at, at, at, n, consumer_id, s.id, 0, 1, %s
		FROM (SELECT id, consumer_id FROM %s.inbox_scope ORDER BY id DESC LIMIT 1) s,
			(SELECT n, to_timestamp(%d + n / 1000 - CASE WHEN n <= %d THEN 20 ELSE 10 END * 86400) AS at
			FROM (SELECT generate_series(1, %d::bigint) AS n) numbers) claims`,
		table, ids.storedSQL, c.schema, time.Now().Unix(), n/expiredShare, n))
	for _, index := range indexes {
		statements = append(statements, index.Build)
	}
	if err := c.db.run(ctx, append(statements, `VACUUM ANALYZE `+table)...); err != nil {
		return err
	}
	return c.db.expect(ctx, "stored ids", n, `SELECT count(*) FROM `+table)
}

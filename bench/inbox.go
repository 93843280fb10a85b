package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroom/postroom/bench/internal/report"
)

func inboxSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	if err := r.warmBroker(ctx); err != nil {
		return err
	}
	l, err := r.produce(ctx, r.records, timeOrdered)
	if err != nil {
		return err
	}
	defer r.dropLoad(ctx, l)
	measure := func(column string, pause time.Duration, forms ...string) error {
		for _, form := range forms {
			var (
				undo closers
				rate float64
			)
			c, err := r.newConsumer(ctx, r.pg, l, &undo)
			if err == nil {
				c.pause = pause
				rate, err = c.rate(ctx, form, r.records)
			}
			undo.close()
			if err != nil {
				return err
			}
			s.Add(form, column, rate)
		}
		return nil
	}
	const slowFsync, slowHandler = "With slow fsync", "With a 5 ms handler"
	if err := measure(report.Rate, 0, loopForm, defaultForm, batchForm, sharedForm, unguardedForm); err != nil {
		return err
	}
	if err := r.withSlowFsync(ctx, func() error { return measure(slowFsync, 0, loopForm, defaultForm) }); err != nil {
		return err
	}
	if err := measure(slowHandler, 5*time.Millisecond, loopForm, defaultForm); err != nil {
		return err
	}
	ratio := func(column, form, other string) float64 { return s.Value(form, column) / s.Value(other, column) }
	s.AtLeast("Default form ÷ the loop", ratio(report.Rate, defaultForm, loopForm), 2)
	s.AtLeast("Default form ÷ the loop, slow fsync", ratio(slowFsync, defaultForm, loopForm), 4)
	s.AtLeast("Default form ÷ the loop, 5 ms handler", ratio(slowHandler, defaultForm, loopForm), 4)
	s.AtLeast("Shared commit ÷ the loop", ratio(report.Rate, sharedForm, loopForm), 8)
	s.AtLeast("Shared commit ÷ no deduplication", ratio(report.Rate, sharedForm, unguardedForm), 0.7)
	s.AtLeast("Batch handler ÷ the loop", ratio(report.Rate, batchForm, loopForm), 20)
	return nil
}

func storedSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	if err := r.warmBroker(ctx); err != nil {
		return err
	}
	for _, ids := range []idKind{timeOrdered, random} {
		if err := r.storedRates(ctx, s, ids); err != nil {
			return fmt.Errorf("%s ids: %w", ids.name, err)
		}
	}
	return nil
}

func (r *rig) storedRates(ctx context.Context, s *report.Sheet, ids idKind) error {
	l, err := r.produce(ctx, r.records, ids)
	if err != nil {
		return err
	}
	defer r.dropLoad(ctx, l)
	var undo closers
	defer undo.close()
	empty, err := r.newConsumer(ctx, r.pg, l, &undo)
	if err != nil {
		return err
	}
	full, err := r.newConsumer(ctx, r.pg, l, &undo)
	if err != nil {
		return err
	}
	if err := full.storeIDs(ctx, ids, r.storedIDs); err != nil {
		return err
	}
	expiredSQL := `SELECT count(*) FROM ` + full.schema + `.inbox WHERE scope_id = (SELECT max(id) FROM ` + full.schema + `.inbox_scope)
		AND kept_from < now() - interval '14 days'`
	expired := r.storedIDs / expiredShare
	for _, form := range []string{defaultForm, sharedForm} {
		// One straight after the other, so that the machine has little time to drift.
		fast, err := empty.rate(ctx, form, r.records)
		if err != nil {
			return err
		}
		rate, err := full.rate(ctx, form, r.records)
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
		row := form + ", " + ids.name + " ids"
		s.Add(row, "Empty table, messages/s", fast)
		s.Add(row, "Full table, messages/s", rate)
		s.Add(row, "Ids purged meanwhile", float64(expired-left))
		s.AtLeast(row+": full ÷ empty", rate/fast, 0.7)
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

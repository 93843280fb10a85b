// Package history tells a process which database it works in, and whether that has lost commits.
//
// Whoever changes the history locks the row of postroom.history, reads everything into a [rules.Database], has the
// rules change that, and saves it. Work is fenced by the incarnation: a transaction that reads the process's token in
// the view postroom.incarnation runs in an adopted database that has lost nothing since the process's last check.
package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/history/rules"
)

// maxLosses is how many of the newest losses are read.
const maxLosses = 100

// A store is the history's tables in one transaction.
type store struct {
	tx     pgtx.Querier
	schema pgschema.Name
}

// A snapshot is what the rules need, and what only passes through.
type snapshot struct {
	rules.Database
	// name is the database's, and lastName the one that it had at its first use or its last adoption, if any.
	name, lastName, kafkaCluster string
}

// instant scans NULL as the zero time.
type instant struct{ *time.Time }

func (i instant) Scan(v any) error {
	var t sql.NullTime
	err := t.Scan(v)
	*i.Time = t.Time.UTC()
	return err
}

func orNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t
}

func (s store) exec(ctx context.Context, stmt string, args ...any) error {
	_, err := s.tx.ExecContext(ctx, s.schema.SQL(stmt), args...)
	return err
}

const (
	readSQL = `
SELECT clock_timestamp(), current_database(), here.schema_id::text, here.timeline, here.elsewhere, here.upgraded, here.pulse,
    postroom.history_unvouchable(here.pulse), coalesce(postroom.history_incarnation()::text, ''),
    h.timeline, h.arrival, h.since, h.restore_point, h.undecided_until, h.adopted_at, h.vouched, h.unvouchable, h.clone, h.lossless, h.kafka_cluster,
    h.database_name
FROM postroom.history h, postroom.history_here here WHERE h.one`
	lossesSQL = `SELECT id::text, detected_at, restore_point, evidence FROM postroom.history_loss ORDER BY detected_at DESC LIMIT $1`
	pulsesSQL = `SELECT process::text, role, seen_at, stopped FROM postroom.history_pulse WHERE NOT stopped OR process::text = $1`
)

// read reads all but the pulses.
func (s store) read(ctx context.Context) (d snapshot, err error) {
	h := &d.Here
	err = s.tx.QueryRow(ctx, s.schema.SQL(readSQL)).Scan(instant{&h.Now}, &d.name, &h.SchemaID, &h.Timeline, &h.Elsewhere, &h.Upgraded,
		instant{&h.LastPulse}, &h.OldWorkers, &d.Incarnation, &d.Timeline, (*string)(&d.Arrival), instant{&d.Since}, instant{&d.RestorePoint},
		instant{&d.UndecidedUntil}, instant{&d.AdoptedAt}, &d.Vouched, &d.Unvouchable, &d.Clone, &d.Lossless, &d.kafkaCluster, &d.lastName)
	if err != nil {
		return d, fmt.Errorf("read the row of %s.history: %w", s.schema, err)
	}
	d.Losses, err = pgtx.Collect(ctx, s.tx, func(r pgtx.Row) (l Loss, err error) {
		err = r.Scan(&l.ID, instant{&l.DetectedAt}, instant{&l.RestorePoint}, (*string)(&l.Evidence))
		return l, err
	}, s.schema.SQL(lossesSQL), maxLosses)
	slices.Reverse(d.Losses)
	return d, err
}

// readAll also reads the pulses of process and of those that have not stopped.
func (s store) readAll(ctx context.Context, process string) (snapshot, error) {
	d, err := s.read(ctx)
	if err != nil {
		return d, err
	}
	d.Pulses, err = pgtx.Collect(ctx, s.tx, func(r pgtx.Row) (p rules.Pulse, err error) {
		err = r.Scan(&p.Process, (*string)(&p.Role), instant{&p.SeenAt}, &p.Stopped)
		return p, err
	}, s.schema.SQL(pulsesSQL), process)
	return d, err
}

const lockSQL = `SELECT FROM postroom.history WHERE one FOR NO KEY UPDATE`

// change gives decide the locked history, and saves what it changed.
func (s store) change(ctx context.Context, process string, decide func(*snapshot) error) (snapshot, error) {
	if err := s.exec(ctx, lockSQL); err != nil {
		return snapshot{}, err
	}
	d, err := s.readAll(ctx, process)
	if err != nil {
		return d, err
	}
	old := d.Database
	old.Losses = slices.Clone(old.Losses)
	if err := decide(&d); err != nil {
		return d, err
	}
	if old.Arrival == "" && d.Arrival == rules.FirstUse {
		if err := s.leaveTemplate(ctx, &d); err != nil {
			return d, err
		}
	}
	return d, s.save(ctx, old, d.Database)
}

const (
	// A database that is younger than its tables was made from a template. Consumers and workers may lack the privilege.
	fromTemplateSQL = `SELECT oid > 'postroom.history'::regclass::oid AND has_table_privilege('postroom.relay_lease', 'UPDATE')
FROM pg_catalog.pg_database WHERE datname = current_database()`
	// An outbox that has had a term keeps its id, under which its next relay fences that one.
	newIDSQL = `UPDATE postroom.relay_lease SET outbox_id = gen_random_uuid() WHERE one AND sequence_file IS NULL RETURNING outbox_id::text`
)

// leaveTemplate gives a schema an id of its own. With its template's, all the copies' relays would fence each other in Kafka.
func (s store) leaveTemplate(ctx context.Context, d *snapshot) error {
	var fromTemplate bool
	if err := s.tx.QueryRow(ctx, s.schema.SQL(fromTemplateSQL)).Scan(&fromTemplate); err != nil || !fromTemplate {
		return err
	}
	if err := s.tx.QueryRow(ctx, s.schema.SQL(newIDSQL)).Scan(&d.Here.SchemaID); !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	return nil
}

const (
	saveSQL = `
UPDATE postroom.history SET timeline = $1, arrival = $2, since = $3, restore_point = $4, undecided_until = $5, adopted_at = $6,
    vouched = $7, unvouchable = $8, clone = $9, lossless = $10 WHERE one`
	endSQL = `DELETE FROM postroom.history_token WHERE one`
	// A new name is recorded only by an adoption, or else a process without [CopyVariable] would hide it from those that have it.
	beginSQL = `
WITH located AS (
    UPDATE postroom.history SET database_name = CASE WHEN arrival IN ('restart', 'upgrade', 'failover') THEN database_name ELSE current_database() END,
        (system_id, database_id, table_id, migration_xid, major) =
        (SELECT system_id, database_id, table_id, migration_xid, major FROM postroom.history_here) WHERE one)
INSERT INTO postroom.history_token (token) VALUES ($1)`
	withdrawSQL = `DELETE FROM postroom.history_loss WHERE id = $1`
	loseSQL     = `
INSERT INTO postroom.history_loss (id, detected_at, restore_point, evidence) VALUES ($1, $2, $3, $4)
ON CONFLICT (id) DO UPDATE SET restore_point = excluded.restore_point, evidence = excluded.evidence`
)

func (s store) save(ctx context.Context, old, d rules.Database) (err error) {
	run := func(needed bool, stmt string, args ...any) {
		if needed && err == nil {
			err = s.exec(ctx, stmt, args...)
		}
	}
	run(d.Record != old.Record, saveSQL, d.Timeline, string(d.Arrival), orNull(d.Since), orNull(d.RestorePoint), orNull(d.UndecidedUntil),
		orNull(d.AdoptedAt), d.Vouched, d.Unvouchable, d.Clone, d.Lossless)
	run(d.Incarnation != old.Incarnation, endSQL)
	run(d.Incarnation != old.Incarnation && d.Incarnation != "", beginSQL, d.Incarnation)
	for _, l := range old.Losses {
		run(!slices.ContainsFunc(d.Losses, func(kept Loss) bool { return kept.ID == l.ID }), withdrawSQL, l.ID)
	}
	for _, l := range d.Losses {
		run(!slices.Contains(old.Losses, l), loseSQL, l.ID, l.DetectedAt, l.RestorePoint, string(l.Evidence))
	}
	return err
}

const (
	// A process's time only rises, so a lower one in its row proves that a write was lost.
	beatSQL = `
INSERT INTO postroom.history_pulse AS p (process, role, name, seen_at, stopped)
SELECT $1::uuid, $2::text, $3::text, greatest(clock_timestamp(), since), $4::boolean FROM postroom.history WHERE one AND postroom.history_check($5)
ON CONFLICT (process) DO UPDATE SET seen_at = greatest(excluded.seen_at, p.seen_at + interval '1 microsecond'), stopped = excluded.stopped
RETURNING seen_at`
	noteKafkaSQL = `UPDATE postroom.history SET kafka_cluster = $2 WHERE one AND postroom.history_check($1)`
	// Pulses from before an incarnation stay for as long as their processes may vouch for it.
	expireSQL = `
DELETE FROM postroom.history_pulse WHERE process IN (
    SELECT process FROM postroom.history_pulse, postroom.history
    WHERE greatest(seen_at, since) < now() - $1::float8 * interval '1 second' FOR UPDATE OF history_pulse SKIP LOCKED)`
)

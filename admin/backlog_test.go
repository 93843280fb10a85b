package admin_test

import (
	"context"
	"flag"
	"fmt"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/pgio"
)

var backlog = flag.Int("backlog", 2000, "how many messages a key has in the tests of linear work")

// parkBacklog stores n messages of key k, of which the first is due.
func parkBacklog(db *testenv.Database, n int) {
	db.Do(`SELECT postroom.inbox_consumer('billing'), postroom.inbox_lock(md5('k')::uuid, 'billing', 'orders')`)
	db.Do(`INSERT INTO postroom.parked (consumer, message_id, topic, partition, record_offset, type, digest, scope_id, replay_id,
			lane, state, holds, attempts, owner, trace_id, cause, last_error, key, payload)
		SELECT 'billing', 'm' || i, 'orders', 0, i, '', 0, 1, 0, md5('k')::uuid, 'queued', true, 0, '', '', '', '', 'k', 'x'
		FROM generate_series(1, $1::int) i`, n)
	db.Do(`SELECT postroom.inbox_advance(md5('k')::uuid)`)
}

func TestNoSilence_HotKeyIsNamed(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	parkBacklog(db, 1001)
	db.Do(`INSERT INTO postroom.inbox_worker (id, consumer, host, pid, owner, group_id, topics, can_replay, partitions, fault, seen_at)
		VALUES (1, 'billing', '', 0, '', '', '{}', false, '[]', '', now() + interval '1 hour')`)
	a, err := admin.New(db.DB, admin.Config{Schema: db.Schema})
	testenv.Must(t, err)
	named := func() bool {
		text := fmt.Sprint("hot key on topic orders, that of parked:", db.Int(`SELECT max(id) FROM postroom.parked`))
		return find(must(a.Status(t.Context()))(t).Problems, admin.Warning, text) != nil
	}
	equal(t, "a key that drains is named", named(), true)
	db.Do(`DELETE FROM postroom.parked WHERE record_offset > 20`)
	equal(t, "a short backlog is named", named(), false)
	db.Do(`UPDATE postroom.parked SET parked_at = now() - interval '1 minute'`)
	equal(t, "a short backlog that lasts is named", named(), true)
	db.Do(`UPDATE postroom.parked SET attempts = 1 WHERE state = 'retrying'`)
	equal(t, "a key that fails is named", named(), false)
}

func TestNoSilence_MessagesThatCannotRunAreListed(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	parkBacklog(db, 5)
	db.Do(`UPDATE postroom.parked SET state = 'retrying', due_at = now(), stalls = (record_offset < 5)::int WHERE record_offset IN (1, 3, 5)`)
	db.Do(`UPDATE postroom.parked SET state = 'dead', reason = 'attempts', dead_at = now() WHERE record_offset IN (2, 4)`)
	a, err := admin.New(db.DB, admin.Config{Schema: db.Schema})
	testenv.Must(t, err)
	var ids []string
	for page := (admin.Page{Limit: 1}); len(ids) == 0 || page.After != ""; {
		list := must(a.Cases(t.Context(), admin.Filter{}, page))(t)
		ids, page.After = append(ids, list.Cases[0].ID), list.Next
	}
	equal(t, "the list", ids, []string{"m1", "m2", "m3", "m4"})
}

func TestBacklog_WorkIsLinearUnderAnOpenSnapshot(t *testing.T) {
	t.Parallel()
	for name, work := range map[string]func(context.Context, *admin.Admin, *sqlx.DB, *testenv.Database) error{
		"discard": func(ctx context.Context, a *admin.Admin, _ *sqlx.DB, _ *testenv.Database) error {
			return errOf(a.Act(ctx, admin.Discard, admin.Filter{Key: []byte("k"), State: "open"}, because))
		},
		"erase": func(ctx context.Context, a *admin.Admin, _ *sqlx.DB, _ *testenv.Database) error {
			return errOf(a.Erase(ctx, admin.Subject{Key: []byte("k"), Discard: true}, because))
		},
		"release": func(ctx context.Context, _ *admin.Admin, pool *sqlx.DB, db *testenv.Database) error {
			return errOf(pool.ExecContext(ctx, db.SQL(`DO $$
				BEGIN
					FOR n IN (SELECT min(id) FROM postroom.parked)..(SELECT max(id) FROM postroom.parked) LOOP
						CALL postroom.inbox_pass(md5('k')::uuid, n, 1, '', n + 1, 1, '1 s');
					END LOOP;
				END $$`)))
		},
		"finish": func(ctx context.Context, _ *admin.Admin, pool *sqlx.DB, db *testenv.Database) error {
			return errOf(pool.ExecContext(ctx, db.SQL(`DO $$
				DECLARE next bigint := (SELECT min(id) FROM postroom.parked);
				BEGIN
					WHILE next IS NOT NULL LOOP
						next := (SELECT id FROM postroom.inbox_finish(md5('k')::uuid, 'billing', 'orders', ARRAY[next], 'applied', 1, '1 s'));
					END LOOP;
				END $$`)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testenv.DB(t)
			parkBacklog(db, *backlog)
			snapshot := db.MustBegin()
			defer func() { _ = snapshot.Rollback() }()
			snapshot.MustExec(`SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT`)
			const (
				reads = `SELECT sum(pg_stat_get_tuples_returned(indexrelid)) + pg_stat_get_tuples_returned(indrelid)
					FROM pg_index WHERE indrelid = 'postroom.parked'::regclass GROUP BY indrelid`
				blocks = `SELECT sum(pg_stat_get_blocks_fetched(oid)) FROM pg_class WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'postroom.parked'::regclass)`
				writes = `SELECT pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid) FROM pg_class WHERE oid = 'postroom.parked'::regclass`
			)
			read, fetched, written := db.Int(reads), db.Int(blocks), db.Int(writes)

			pool, err := pgio.Open(db.URL, pgio.Config{})
			testenv.Must(t, err)
			defer pool.Close()
			a, err := admin.New(pool, admin.Config{Schema: db.Schema})
			testenv.Must(t, err)
			testenv.Must(t, work(t.Context(), a, pool, db))
			testenv.Must(t, pool.Close()) // a backend reports its counts when it ends
			changed := map[string]int{"discard": 1, "erase": 2, "release": 2, "finish": 2}[name] * (*backlog - 1)
			testenv.Eventually(t, "the counts", func() bool { return db.Int(writes) >= written+changed })
			rows, pages := (db.Int(reads)-read) / *backlog, (db.Int(blocks)-fetched) / *backlog
			if t.Logf("each of %d messages took reads of %d rows and %d pages", *backlog, rows, pages); rows > 40 || pages > 250 {
				t.Fail()
			}
			equal(t, "open messages", db.Int(`SELECT count(*) FROM postroom.parked WHERE closed_at IS NULL`), 0)
		})
	}
}

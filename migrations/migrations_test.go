package migrations_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func migrated(t *testing.T) (*testenv.Database, migrations.Config) {
	t.Parallel()
	db := testenv.DB(t)
	return db, migrations.Config{Schema: db.Schema, Logger: testenv.Logger(t)}
}

func absent(t *testing.T) (*testenv.Database, migrations.Config) {
	db, cfg := migrated(t)
	db.Do("DROP SCHEMA " + db.Schema + " CASCADE")
	return db, cfg
}

func requireState(t *testing.T, db *testenv.Database, version int, usable bool) {
	t.Helper()
	got, err := migrations.Status(t.Context(), db.DB.DB, migrations.Config{Schema: db.Schema})
	if want := (migrations.State{Version: version, Latest: pgschema.Needed, Usable: usable}); got != want || err != nil {
		t.Fatalf("the state is %+v, %v; want %+v", got, err, want)
	}
}

func TestNeededIsTheLastFile(t *testing.T) {
	files, err := os.ReadDir("sql")
	if err != nil || len(files) != 2*pgschema.Needed {
		t.Errorf("%d files (%v), want an up and a down for each of %d versions", len(files), err, pgschema.Needed)
	}
}

func TestFiveAtOnceConverge(t *testing.T) {
	db, cfg := absent(t)
	requireState(t, db, 0, false)
	var g errgroup.Group
	for range 5 {
		g.Go(func() error { return migrations.Up(t.Context(), db.DB.DB, cfg) })
	}
	testenv.Must(t, g.Wait())
	requireState(t, db, pgschema.Needed, true)
}

// The waiting connection has already looked for the schema, so its caches say that there is none.
func TestUpSeesWhatWasInstalledWhileItWaited(t *testing.T) {
	db, cfg := absent(t)
	waiter := testenv.Open(t, db.URL, db.Schema)
	waiter.SetMaxOpenConns(1)
	requireState(t, waiter, 0, false)
	// Only the version, since a larger change would make the server refresh every cache.
	script := fmt.Sprintf(`CREATE SCHEMA %s; CREATE TABLE %[1]s.migration AS SELECT %d AS version, 1 AS oldest_client`, db.Schema, pgschema.Needed)
	const key = `hashtextextended('postroom migrations ' || $1::text, 0)`
	var g errgroup.Group
	db.InTx(func(tx *sqlx.Tx) error {
		tx.MustExec(`SELECT pg_advisory_xact_lock(`+key+`)`, db.Schema)
		tx.MustExec(script)
		g.Go(func() error { return migrations.Up(t.Context(), waiter.DB.DB, cfg) })
		testenv.Eventually(t, "Up waits for the lock", func() bool {
			return db.Int(`SELECT count(*) FROM pg_locks WHERE NOT granted AND objid::bigint = `+key+` & 4294967295`, db.Schema) > 0
		})
		return nil
	})
	testenv.Must(t, g.Wait())
}

// Each run gets a little further before its connection dies, before or after a commit.
func TestInterruptedRunsConverge(t *testing.T) {
	db, cfg := absent(t)
	cut, proxy := db.Proxied()
	for applied := range pgschema.Needed {
		for _, action := range []netfault.Action{netfault.Reset, netfault.ResetAfter} {
			var done atomic.Bool
			proxy.SetRule(func(request []byte) netfault.Action {
				if bytes.Contains(request, []byte("COMMIT\x00")) && !done.Swap(true) {
					return action
				}
				return netfault.Pass
			})
			if migrations.Up(t.Context(), cut.DB.DB, cfg) == nil {
				t.Fatal("a run that was cut off succeeded")
			}
		}
		testenv.Eventually(t, "the last commit lands", func() bool {
			v, err := db.Name.Version(t.Context(), db)
			return err == nil && v.Current > applied
		})
		db.Do(`SELECT postroom.enqueue('t', 'p')`)
	}
	testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, cfg))
	requireState(t, db, pgschema.Needed, true)
	if n := db.Int(`SELECT count(*) FROM postroom.outbox`); n != pgschema.Needed {
		t.Errorf("%d pending rows survived, want %d", n, pgschema.Needed)
	}
}

func TestOlderBuildAndNewerSchema(t *testing.T) {
	for oldest, usable := range map[int]bool{pgschema.Needed: true, pgschema.Needed + 1: false} {
		t.Run(fmt.Sprint("usable=", usable), func(t *testing.T) {
			db, cfg := migrated(t)
			testenv.Must(t, migrations.UpAsLaterRelease(t.Context(), db.DB.DB, cfg, "CREATE TABLE postroom.later ()", oldest))
			requireState(t, db, pgschema.Needed+1, usable)
			if err := migrations.Up(t.Context(), db.DB.DB, cfg); usable && err != nil || !usable && !errors.Is(err, pgschema.ErrNew) {
				t.Errorf("Up gave %v", err)
			}
			if err := migrations.Down(t.Context(), db.DB.DB, cfg, true); !strings.Contains(fmt.Sprint(err), "newer build") {
				t.Errorf("Down gave %v", err)
			}
		})
	}
}

func TestMigrationBesideALongTransactionLetsWritersBy(t *testing.T) {
	db, cfg := migrated(t)
	long := db.MustBegin()
	defer long.Rollback()
	long.MustExec(db.SQL(`SELECT postroom.enqueue('t', 'long')`))
	result := make(chan error, 1)
	go func() {
		result <- migrations.UpAsLaterRelease(context.Background(), db.DB.DB, cfg, "ALTER TABLE postroom.outbox ADD later int", 1)
	}()
	for range 3 {
		testenv.Eventually(t, "the migration waits for its lock", func() bool {
			return db.Int(`SELECT count(*) FROM pg_locks WHERE relation = 'postroom.outbox'::regclass AND NOT granted`) > 0
		})
		db.Do(`SET LOCAL lock_timeout = '30s'; SELECT postroom.enqueue('t', 'short')`)
	}
	requireState(t, db, pgschema.Needed, true)
	testenv.Must(t, long.Commit())
	testenv.Must(t, testenv.Receive(t, "the migration", result))
	requireState(t, db, pgschema.Needed+1, true)
}

func TestDownKeepsUndeliveredMessages(t *testing.T) {
	db, cfg := migrated(t)
	db.Do(`SELECT postroom.enqueue('t', 'p'), postroom.enqueue('t', 'p', deliver_at => now())`)
	err := migrations.Down(t.Context(), db.DB.DB, cfg, false)
	if !errors.Is(err, migrations.ErrUnfinished) || !strings.Contains(err.Error(), "unpublished messages: 1, scheduled messages: 1") {
		t.Fatalf("got %v", err)
	}
	requireState(t, db, pgschema.Needed, true)
	for _, force := range []bool{true, false} {
		testenv.Must(t, migrations.Down(t.Context(), db.DB.DB, cfg, force))
		requireState(t, db, 0, false)
		left := testenv.All[string](db, `SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
			WHERE refclassid = 'pg_namespace'::regclass AND refobjid = $1::regnamespace`, db.Schema)
		if len(left) > 0 {
			t.Errorf("Down left %q", left)
		}
		testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, cfg))
	}
}

func TestPrintedSQLGivesTheSameSchema(t *testing.T) {
	db, cfg := absent(t)
	script, err := migrations.SQL(cfg, 0)
	testenv.Must(t, err)
	rest, err := migrations.SQL(cfg, 2)
	testenv.Must(t, err)
	db.Do(strings.TrimSuffix(script, rest))
	requireState(t, db, 2, false)
	db.Do(rest)
	requireState(t, db, pgschema.Needed, true)
	testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, cfg))
}

func TestPlainRoleInAnApplicationsDatabase(t *testing.T) {
	t.Parallel()
	pg := testenv.Postgres(t, nil)
	super := testenv.DBAt(t, pg.URL())
	super.Do(`CREATE ROLE app LOGIN; CREATE SCHEMA "Odd-Name" AUTHORIZATION app; ALTER ROLE app SET search_path = '';
		CREATE TABLE public.schema_migrations AS SELECT 42 AS version, true AS dirty; GRANT ALL ON public.schema_migrations TO app`)
	db, err := pgio.Open("postgres://app@"+pg.Addr()+"/postgres", pgio.Config{})
	testenv.Must(t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)

	if err := migrations.Up(t.Context(), db.DB, migrations.Config{}); !strings.Contains(fmt.Sprint(err), "have its owner create it") {
		t.Errorf("without CREATE on the database: %v", err)
	}
	testenv.Must(t, migrations.Up(t.Context(), db.DB, migrations.Config{Schema: "Odd-Name"}))
	super.Do(`GRANT CREATE ON DATABASE postgres TO app`)
	testenv.Must(t, migrations.Up(t.Context(), db.DB, migrations.Config{}))
	db.MustExec(`SELECT "Odd-Name".enqueue('t', 'p'), postroom.enqueue('t', 'p')`)

	var untouched bool
	testenv.Must(t, db.Get(&untouched, `SELECT version = 42 AND dirty AND NOT EXISTS (SELECT FROM pg_settings WHERE source = 'session')
		AND NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory') FROM public.schema_migrations`))
	if !untouched {
		t.Error("the application's version table, its connection's settings or a lock was left changed")
	}
}

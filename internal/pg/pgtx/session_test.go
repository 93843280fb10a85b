package pgtx_test

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/testenv"
)

const stateSQL = `SELECT concat_ws(' ', session_user, current_user, now() - now() + '1 day', '2020-01-02 03:04Z'::timestamptz, 'é'::bytea,
	current_setting('statement_timeout'), current_setting('lock_timeout'), current_setting('synchronous_commit'),
	current_setting('row_security'), current_schemas(false)::name[] @> '{public}', 'a'::text)`

type restorer interface {
	Restore(context.Context, pgtx.Execer, pgtx.Settings) error
}

type saver func(context.Context, *testenv.Database, pgtx.Querier) (restorer, error)

// inEachWay runs test with a Snapshot and with the inbox's cursor.
func inEachWay(t *testing.T, test func(*testing.T, saver)) {
	t.Parallel()
	t.Run("Snapshot", func(t *testing.T) {
		test(t, func(ctx context.Context, _ *testenv.Database, tx pgtx.Querier) (restorer, error) {
			return pgtx.TakeSnapshot(ctx, tx, "")
		})
	})
	t.Run("cursor", func(t *testing.T) {
		test(t, func(ctx context.Context, db *testenv.Database, tx pgtx.Querier) (restorer, error) {
			_, err := tx.ExecContext(ctx, db.SQL(`SELECT postroom.inbox_seal_v2(60000); CLOSE postroom_seal`))
			return pgtx.Cursors{}, err
		})
	})
}

func TestRestore_CursorHasTheSameSettings(t *testing.T) {
	t.Parallel()
	names := regexp.MustCompile(`\{session_authorization[^}]*\}`)
	source := testenv.One[string](testenv.DirectDB(t), `SELECT prosrc FROM pg_proc WHERE oid = 'postroom.inbox_session'::regproc`)
	if got, want := strings.Join(strings.Fields(names.FindString(source)), ""), names.FindString(pgtx.SessionExpr); got != want || want == "" {
		t.Errorf("the function restores %s, want %s", got, want)
	}
	var saved []string
	for _, call := range regexp.MustCompile(`current_setting\('(\w+)'`).FindAllStringSubmatch(source, -1) {
		saved = append(saved, call[1])
	}
	if got, want := "{"+strings.Join(saved, ",")+"}", names.FindString(pgtx.SessionExpr); got != want {
		t.Errorf("the function saves %s, want %s", got, want)
	}
}

func TestRestore(t *testing.T) { inEachWay(t, testRestore) }

func testRestore(t *testing.T, save saver) {
	db := testenv.DirectDB(t)
	app, tenant := pq.QuoteIdentifier(db.SQL("postroom.")+`é'\app`), pq.QuoteIdentifier(db.SQL("postroom.")+"tenant")
	db.MustExec(`CREATE ROLE ` + app + `; CREATE ROLE ` + tenant)
	defer db.MustExec(`DROP ROLE ` + app + `,` + tenant)
	db.MustExec(`GRANT USAGE ON SCHEMA ` + db.Name.Quoted() + ` TO ` + app)
	defer db.MustExec(`DROP OWNED BY ` + app)
	conn, err := db.Connx(t.Context())
	testenv.Must(t, err)
	defer conn.Close()
	defer func() {
		_, err := conn.ExecContext(t.Context(), `DISCARD ALL`)
		testenv.Must(t, err)
	}()
	_, err = conn.ExecContext(t.Context(), `SET ROLE `+app+`; SET lock_timeout = '7s'; SET synchronous_commit = on`)
	testenv.Must(t, err)
	var want string
	testenv.Must(t, conn.GetContext(t.Context(), &want, stateSQL))

	stmts := []string{`CREATE TEMP TABLE text (n int) ON COMMIT DROP`}
	for _, set := range []string{`ROLE ` + tenant, `ROLE NONE`, `SESSION AUTHORIZATION ` + tenant, `search_path = ''`,
		`statement_timeout = '9s'`, `lock_timeout = 1`, `synchronous_commit = off`, `DateStyle = German`, `IntervalStyle = iso_8601`,
		`TimeZone = 'Asia/Tokyo'`, `bytea_output = escape`, `client_encoding = LATIN1`, `row_security = off`, `standard_conforming_strings = off`} {
		stmts = append(stmts, `SET `+set, `SET LOCAL `+set)
	}
	for _, stmt := range stmts {
		var inside, after string
		testenv.Must(t, pgtx.Run(t.Context(), conn, func(tx *sqlx.Tx) error {
			session, err := save(t.Context(), db, pgtx.FromSQLTx(tx))
			testenv.Must(t, err)
			tx.MustExec(stmt)
			testenv.Must(t, session.Restore(t.Context(), tx, pgtx.Bounded(time.Minute)))
			return tx.Get(&inside, stateSQL)
		}))
		testenv.Must(t, conn.GetContext(t.Context(), &after, stateSQL))
		if inside != want || after != want {
			t.Errorf("after %s:\n%s, and then\n%s, want\n%s", stmt, inside, after, want)
		}
	}
}

func TestRestore_KeepsASaferCommitAndNamesReadOnly(t *testing.T) { inEachWay(t, testSaferCommit) }

func testSaferCommit(t *testing.T, save saver) {
	db := testenv.DirectDB(t)
	err := pgtx.Run(t.Context(), db, func(tx *sqlx.Tx) error {
		session, err := save(t.Context(), db, pgtx.FromSQLTx(tx))
		testenv.Must(t, err)
		tx.MustExec(`SET LOCAL synchronous_commit = remote_apply`)
		testenv.Must(t, session.Restore(t.Context(), tx, pgtx.Bounded(time.Minute)))
		var got string
		if testenv.Must(t, tx.Get(&got, `SHOW synchronous_commit`)); got != "remote_apply" {
			t.Errorf("synchronous_commit is %s", got)
		}
		tx.MustExec(`SET TRANSACTION READ ONLY`)
		return session.Restore(t.Context(), tx, pgtx.Bounded(time.Minute))
	})
	if !errors.Is(err, pgtx.ErrReadOnly) {
		t.Errorf("got %v", err)
	}
}

func TestReset(t *testing.T) {
	t.Parallel()
	db := testenv.DirectDB(t)
	db.Do(`CREATE TABLE postroom.t (late int UNIQUE DEFERRABLE INITIALLY DEFERRED, early int UNIQUE DEFERRABLE)`)
	tx := db.MustBegin()
	defer tx.Rollback()
	tx.MustExec(`SET work_mem = '7MB'`)
	tx.MustExec(db.SQL(`SELECT postroom.inbox_open_reset(60000)`))
	tx.MustExec(`SET LOCAL work_mem = '9MB'; SET LOCAL app.tenant = 'north'; SET LOCAL ROLE pg_monitor`)
	testenv.Must(t, pgtx.Reset(t.Context(), tx, ""))
	var got string
	testenv.Must(t, tx.Get(&got, `SELECT concat_ws('|', current_setting('work_mem'), current_setting('app.tenant'),
		current_setting('role'), current_setting('idle_in_transaction_session_timeout'))`))
	if want := "7MB||none|1min"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	tx.MustExec(db.SQL(`INSERT INTO postroom.t (late) VALUES (1), (1)`))
	if _, err := tx.Exec(db.SQL(`INSERT INTO postroom.t (early) VALUES (1), (1)`)); err == nil {
		t.Error("an immediate constraint was deferred")
	}
}

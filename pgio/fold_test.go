package pgio_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func beginFolded(ctx context.Context, t *testing.T, db *testenv.Database) (*sqlx.Tx, *pgtx.Fold) {
	t.Helper()
	tx, fold, err := pgtx.BeginFolded(ctx, db)
	if err != nil || fold == nil {
		t.Fatalf("the transaction is not folded; the error is %v", err)
	}
	return tx, fold
}

func begin(ctx context.Context, t *testing.T, db *testenv.Database, folded bool) *sqlx.Tx {
	t.Helper()
	if !folded {
		return db.MustBeginTx(ctx, nil)
	}
	tx, _ := beginFolded(ctx, t, db)
	return tx
}

func TestFoldedTransactionTakesOnlyItsStatementsRoundTrips(t *testing.T) {
	t.Parallel()
	db, proxy := testenv.DB(t).Proxied()
	db.Do(`CREATE TABLE postroom.t (level text)`)
	var requests atomic.Int32
	proxy.SetRule(func([]byte) netfault.Action {
		requests.Add(1)
		return netfault.Pass
	})
	insert := db.SQL(`INSERT INTO postroom.t VALUES (current_setting('transaction_isolation'))`)
	tx, fold := beginFolded(t.Context(), t, db)
	testenv.Must(t, tx.GetContext(t.Context(), new(int), insert+` RETURNING 1`))
	testenv.Must(t, fold.CommitAfter(tx, insert))
	if n := requests.Load(); n != 2 {
		t.Errorf("it took %d requests, want 2", n)
	}
	if n := db.Int(`SELECT count(*) FROM postroom.t WHERE level = 'read committed' HAVING count(DISTINCT xmin::text) = 1`); n != 2 {
		t.Errorf("it wrote %d rows, want 2", n)
	}
}

// However it begins and ends, it is all or nothing, and its connection goes back with no transaction open.
func TestFoldedTransactionIsAtomic(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.SetMaxOpenConns(1)
	db.Do(`CREATE TABLE postroom.t (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	ctx, insert := t.Context(), db.SQL(`INSERT INTO postroom.t VALUES (1)`)
	prepared := func(tx *sqlx.Tx, query string, calls ...[]any) error {
		stmt, err := tx.PrepareContext(ctx, query)
		testenv.Must(t, err)
		defer stmt.Close()
		for _, args := range calls {
			if _, err := stmt.ExecContext(ctx, args...); err != nil {
				return err
			}
		}
		return nil
	}
	exec := func(tx *sqlx.Tx, query string, args ...any) error {
		_, err := tx.ExecContext(ctx, query, args...)
		return err
	}
	firsts := map[string]func(*sqlx.Tx) error{
		"simple":    func(tx *sqlx.Tx) error { return exec(tx, insert) },
		"arguments": func(tx *sqlx.Tx) error { return exec(tx, db.SQL(`INSERT INTO postroom.t VALUES ($1)`), 1) },
		"query":     func(tx *sqlx.Tx) error { return tx.GetContext(ctx, new(int), insert+` RETURNING n`) },
		"prepared":  func(tx *sqlx.Tx) error { return prepared(tx, insert, nil) },
		"copy":      func(tx *sqlx.Tx) error { return prepared(tx, db.SQL(`COPY postroom.t FROM STDIN`), []any{1}, nil) },
	}
	var fold *pgtx.Fold
	for first, write := range firsts {
		for name, c := range map[string]struct {
			end  func(*sqlx.Tx) bool // reports whether its error is the right one
			rows int
		}{
			"commit":       {func(tx *sqlx.Tx) bool { return tx.Commit() == nil }, 1},
			"commit after": {func(tx *sqlx.Tx) bool { return fold.CommitAfter(tx, `SELECT`) == nil }, 1},
			"rollback":     {func(tx *sqlx.Tx) bool { return tx.Rollback() == nil }, 0},
			"last fails":   {func(tx *sqlx.Tx) bool { return sqlstate.Of(fold.CommitAfter(tx, `SELECT 1/0`)) == "22012" }, 0},
			"commit fails": {func(tx *sqlx.Tx) bool { return sqlstate.Of(fold.CommitAfter(tx, insert)) == "23505" }, 0},
			"commit fails after open rows": {func(tx *sqlx.Tx) bool {
				_ = tx.QueryRow(`SELECT $1::integer`, 1)
				return sqlstate.Of(fold.CommitAfter(tx, insert)) == "23505"
			}, 0},
			"aborted": {func(tx *sqlx.Tx) bool {
				return exec(tx, `SELECT 1/0`) != nil && errors.Is(tx.Commit(), pq.ErrInFailedTransaction)
			}, 0},
		} {
			var tx *sqlx.Tx
			tx, fold = beginFolded(ctx, t, db)
			testenv.Must(t, write(tx))
			ended := c.end(tx)
			_ = tx.Rollback()
			var rows int
			testenv.Must(t, pgtx.Run(ctx, db, func(tx *sqlx.Tx) error {
				return tx.Get(&rows, db.SQL(`WITH gone AS (DELETE FROM postroom.t RETURNING n) SELECT count(*) FROM gone`))
			}))
			if !ended || rows != c.rows {
				t.Errorf("%s, then %s: the right error is %t, and %d rows are left, want %d", first, name, ended, rows, c.rows)
			}
		}
	}

	// A syntax error keeps BEGIN from running, so what follows would commit by itself.
	tx := begin(ctx, t, db, true)
	if errs := []error{tx.GetContext(ctx, new(int), `SELEKT`), exec(tx, insert), tx.Commit()}; slices.Contains(errs, nil) || db.Int(`SELECT count(*) FROM postroom.t`) != 0 {
		t.Errorf("after a first statement that failed: %v", errs)
	}
}

func TestFoldedTransactionsContextCancelsItsStatements(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`CREATE FUNCTION postroom.slow() RETURNS text LANGUAGE sql AS 'SELECT pg_sleep(3600)::text';
		CREATE TABLE postroom.t (n integer, slow text DEFAULT postroom.slow())`)
	sleeping := func(want int) func() bool {
		return func() bool {
			return db.Int(`SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND position($1 IN query) > 0`, db.Schema) == want
		}
	}
	for name, hang := range map[string]func(*sqlx.Tx) error{
		"a statement": func(tx *sqlx.Tx) error {
			_, err := tx.Exec(db.SQL(`INSERT INTO postroom.t VALUES (1)`))
			return err
		},
		"a copy": func(tx *sqlx.Tx) error {
			stmt, err := tx.Prepare(db.SQL(`COPY postroom.t (n) FROM STDIN`))
			if err != nil {
				return err
			}
			defer stmt.Close()
			_, _ = stmt.Exec(1)
			_, err = stmt.Exec()
			return err
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		tx, done := begin(ctx, t, db, true), make(chan error)
		testenv.Must(t, tx.GetContext(ctx, new(int), `SELECT 1`))
		go func() { done <- hang(tx) }()
		testenv.Eventually(t, name+" runs", sleeping(1))
		cancel()
		if testenv.Receive(t, "the end of "+name, done) == nil {
			t.Errorf("%s succeeded", name)
		}
		testenv.Eventually(t, "the server stops "+name, sleeping(0))
	}
}

package pgtx_test

import (
	"database/sql"
	"errors"
	"slices"
	"testing"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/pgxtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func scanText(row pgtx.Row) (s string, err error) {
	err = row.Scan(&s)
	return s, err
}

func TestCommitAfter(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`CREATE TABLE postroom.t (n int)`)
	for _, last := range []string{`SELECT 1/0`, `SELECT 1`} {
		tx, err := pgtx.FromSQL(db).BeginFolded(t.Context())
		testenv.Must(t, err)
		pgtx.SQLX(tx).MustExec(db.SQL(`INSERT INTO postroom.t VALUES (1)`))
		if err := tx.CommitAfter(t.Context(), last); (err == nil) != (last == `SELECT 1`) {
			t.Errorf("%s: %v", last, err)
		}
		_ = tx.Rollback()
		if err := tx.Commit(t.Context()); !errors.Is(err, sql.ErrTxDone) {
			t.Errorf("a second commit: %v", err)
		}
	}
	var n int
	if testenv.Must(t, db.Get(&n, db.SQL(`SELECT count(*) FROM postroom.t`))); n != 1 {
		t.Errorf("%d rows", n)
	}
}

func TestArray(t *testing.T) {
	t.Parallel()
	texts := []string{"", "NULL", `a"b\c`, "{x, y}", " é\n"}
	testenv.Must(t, pgtx.Transact(t.Context(), pgtx.FromSQL(testenv.DB(t)), func(tx pgtx.Tx) error {
		for _, c := range []struct {
			kind, array string
			want        []string
		}{
			{"text", pgtx.Array(texts), texts},
			{"text", pgtx.Array[string](nil), nil},
			{"bytea", pgtx.Array([][]byte{nil, {}, {0, 255}}), []string{"none", `\x`, `\x00ff`}},
			{"bigint", pgtx.Array([]int64{-1, 2}), []string{"-1", "2"}},
			{"boolean", pgtx.Array([]bool{true, false}), []string{"true", "false"}},
		} {
			got, err := pgtx.Collect(t.Context(), tx, scanText, `SELECT coalesce(v::text, 'none') FROM unnest($1::`+c.kind+`[]) v`, c.array)
			if err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%s: got %q, %v", c.array, got, err)
			}
		}
		return nil
	}))
}

func TestCommitAndBegin(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`CREATE TABLE postroom.t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	db.SetMaxOpenConns(1)
	ctx, insert := t.Context(), db.SQL(`INSERT INTO postroom.t VALUES (1)`)
	next := db.SQL(`INSERT INTO postroom.t VALUES (2) RETURNING current_setting('transaction_isolation')`)
	for driver, pool := range map[string]pgtx.DB{"pgio": pgtx.FromSQL(db), "pgx": pgxtx.From(testenv.Pgx(t, db.URL))} {
		for name, c := range map[string]struct {
			last, next, state string
			// end is nil if no transaction may begin.
			end  func(pgtx.Tx) error
			rows string
		}{
			"both commit":          {`RESET work_mem`, next, "", func(tx pgtx.Tx) error { return tx.Commit(ctx) }, "12"},
			"the next rolls back":  {`RESET work_mem`, next, "", pgtx.Tx.Rollback, "1"},
			"the last fails":       {`CLOSE nothing`, next, "34000", nil, ""},
			"the commit fails":     {insert, next, "23505", nil, ""},
			"the next fails":       {`RESET work_mem`, next + `::int::text`, "", nil, "1"},
			"the next cannot plan": {`RESET work_mem`, `SELECT nothing`, "", nil, "1"},
		} {
			tx, err := pool.BeginFolded(ctx)
			testenv.Must(t, err)
			_, err = tx.ExecContext(ctx, insert)
			testenv.Must(t, err)
			begun, err := tx.CommitAndBegin(ctx, c.last, c.next)
			_ = tx.Rollback() // which must not reach the next transaction
			if sqlstate.Of(err) != c.state || (err == nil) != (c.state == "") || (begun == nil) != (c.end == nil) {
				t.Fatalf("%s, %s: got %v and %v", driver, name, begun, err)
			}
			if begun != nil {
				resumed, err := begun.Resume(ctx)
				testenv.Must(t, err)
				if _, err := tx.ExecContext(ctx, insert); !errors.Is(err, sql.ErrTxDone) || begun.Answer != "read committed" {
					t.Errorf("%s, %s: the answer is %q, and the first transaction gives %v", driver, name, begun.Answer, err)
				}
				testenv.Must(t, c.end(resumed))
			}
			rows := testenv.One[string](db, `WITH gone AS (DELETE FROM postroom.t RETURNING n) SELECT coalesce(string_agg(n::text, '' ORDER BY n), '') FROM gone`)
			if rows != c.rows {
				t.Errorf("%s, %s: the rows are %q, want %q", driver, name, rows, c.rows)
			}
		}
	}
}

func TestInline(t *testing.T) {
	t.Parallel()
	const text = `é'; \' $2 --`
	got := testenv.One[string](testenv.DB(t), pgtx.Inline(`SELECT concat($1::text, $2::int + 1, $3::text IS NULL)`, text, -5, nil))
	if want := text + "-4t"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

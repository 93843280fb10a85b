package pgtx_test

import (
	"database/sql"
	"errors"
	"slices"
	"testing"

	"github.com/postroom/postroom/internal/pg/pgtx"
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

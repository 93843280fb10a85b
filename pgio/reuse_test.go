package pgio_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestFirstStatementAfterResetIsPreparedForItsTransactionOnly(t *testing.T) {
	t.Parallel()
	db, proxy := testenv.DB(t).Proxied()
	db.SetMaxOpenConns(1)
	var requests atomic.Int32
	proxy.SetRule(func([]byte) netfault.Action {
		requests.Add(1)
		return netfault.Pass
	})
	for _, end := range []func(*sqlx.Tx) error{(*sqlx.Tx).Commit, (*sqlx.Tx).Rollback} {
		tx := db.MustBegin()
		tx.MustExec(db.SQL(`SELECT postroom.inbox_open_reset(60000)`))
		for i, zone := range []string{"UTC", "Asia/Tokyo", "America/Lima"} {
			before := requests.Load()
			testenv.Must(t, pgtx.Reset(t.Context(), tx, ""))
			tx.MustExec(`SELECT set_config('TimeZone', $1, true)`, zone)
			if n := requests.Load() - before; i > 0 && n != 2 {
				t.Errorf("a reset and a statement took %d round trips", n)
			}
			var same bool
			testenv.Must(t, tx.Get(&same, `SELECT timestamptz '2020-01-01' = timestamp '2020-01-01' AT TIME ZONE $1::text`, zone))
			if !same {
				t.Errorf("in %s, a literal was read in an earlier time zone", zone)
			}
		}
		testenv.Must(t, end(tx))
		if n := testenv.One[int](db, `SELECT count(*) FROM pg_prepared_statements`); n != 0 {
			t.Errorf("%d prepared statements outlive the transaction", n)
		}
	}
}

// A succession is transactions that each begin with the COMMIT before.
type succession struct {
	t *testing.T
	pgtx.Tx
}

func newSuccession(t *testing.T, db *testenv.Database) *succession {
	tx, err := pgtx.FromSQL(db).BeginFolded(t.Context())
	testenv.Must(t, err)
	return &succession{t, tx}
}

// next commits, and returns the next transaction after its first query.
func (s *succession) next(query string) *sqlx.Tx {
	s.t.Helper()
	begun, err := s.CommitAndBegin(s.t.Context(), `RESET work_mem`, query)
	if err != nil || begun == nil {
		s.t.Fatalf("no transaction began; the error is %v", err)
	}
	s.Tx, err = begun.Resume(s.t.Context())
	testenv.Must(s.t, err)
	return pgtx.SQLX(s.Tx)
}

const anyText = `SELECT 'a'::text`

func TestFirstStatementIsPreparedUntilTheConnectionIsIdle(t *testing.T) {
	t.Parallel()
	db, proxy := testenv.DirectDB(t).Proxied()
	db.SetMaxOpenConns(1)
	var requests atomic.Int32
	proxy.SetRule(func([]byte) netfault.Action {
		requests.Add(1)
		return netfault.Pass
	})
	const count = `SELECT count(*) FROM pg_prepared_statements`
	for name, end := range map[string]func(*succession){
		"commit":   func(s *succession) { testenv.Must(t, s.Commit(t.Context())) },
		"rollback": func(s *succession) { testenv.Must(t, s.Rollback()) },
		"a failed BEGIN": func(s *succession) {
			_, err := s.CommitAndBegin(t.Context(), `RESET work_mem`, `SELECT nothing`)
			testenv.Must(t, err)
		},
		"a handler's ROLLBACK": func(s *succession) {
			var n int
			pgtx.SQLX(s.Tx).MustExec(`SELECT; rollback`)
			if testenv.Must(t, pgtx.SQLX(s.Tx).Get(&n, count)); n != 0 {
				t.Errorf("%d prepared statements are left on an idle connection", n)
			}
			testenv.Must(t, s.Rollback())
		},
	} {
		s := newSuccession(t, db)
		for i := range 3 {
			before := requests.Load()
			s.next(anyText).MustExec(`SELECT $1::integer, now()`, i)
			if n := requests.Load() - before; i > 0 && n != 2 {
				t.Errorf("a transaction with one statement took %d round trips", n)
			}
		}
		if end(s); db.Int(count) != 0 {
			t.Errorf("prepared statements outlive %s", name)
		}
	}
}

func TestReusedStatementActsAsIfItWereNew(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`CREATE TABLE postroom.t (n integer)`)
	s := newSuccession(t, db)
	for range 3 {
		var same bool
		if testenv.Must(t, s.next(anyText).Get(&same, `SELECT timestamptz 'now' = now() AND $1`, true)); !same {
			t.Error("a literal has the time of an earlier transaction")
		}
	}

	tx := s.next(anyText)
	rows, err := tx.Query(`SELECT generate_series(1, $1::integer)`, 3)
	testenv.Must(t, err)
	if _, err := tx.Exec(`SELECT`); err == nil {
		t.Error("a statement ran while rows were open")
	}
	testenv.Must(t, errors.Join(rows.Err(), rows.Close())) //nolint:sqlclosecheck // the test goes on afterwards

	// The failure must look like a lost connection, for which the inbox counts no attempt.
	insert := db.SQL(`INSERT INTO postroom.t VALUES ($1)`)
	s.next(anyText).MustExec(insert, 1)
	pgtx.SQLX(s.Tx).MustExec(db.SQL(`ALTER TABLE postroom.t ALTER n TYPE bigint`))
	tx = s.next(anyText)
	_, first := tx.Exec(insert, int64(1)<<40)
	if _, second := tx.Exec(`SELECT`); first == nil || second == nil || sqlstate.Of(second) != "" {
		t.Errorf("after a change of type, the statement gives %v, and the next %v", first, second)
	}
	_ = s.Rollback()
	s = newSuccession(t, db)
	s.next(anyText).MustExec(insert, int64(1)<<40)
	testenv.Must(t, s.Commit(t.Context()))
}

func TestReusedStatementLosesNothingToAColumnsOldType(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		from, to, want string
		value          any
	}{
		{"timestamp", "timestamptz", "2026-01-01 08:00Z", time.Date(2026, 1, 1, 13, 0, 0, 0, time.FixedZone("", 5*3600))},
		{"real", "float8", "1234567.891", 1234567.891},
		{"bytea", "text", "abc", []byte("abc")},
	} {
		db := testenv.DB(t)
		db.Do(`CREATE TABLE postroom.t (v ` + c.from + `)`)
		s, insert := newSuccession(t, db), db.SQL(`INSERT INTO postroom.t VALUES ($1)`)
		s.next(anyText).MustExec(insert, c.value)
		tx := s.next(anyText)
		db.Do(`TRUNCATE postroom.t; ALTER TABLE postroom.t ALTER v TYPE ` + c.to)
		tx.MustExec(insert, c.value)
		testenv.Must(t, s.Commit(t.Context()))
		if db.Int(`SELECT count(*) FROM postroom.t WHERE v = $1`, c.want) != 1 {
			t.Errorf("from %s to %s, the value became %s", c.from, c.to, testenv.One[string](db, `SELECT v::text FROM postroom.t`))
		}
	}
}

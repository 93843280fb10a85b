package pgio_test

import (
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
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

package pgtx_test

import (
	"math"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestSettings(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	for _, c := range []struct {
		commit   string
		settings pgtx.Settings
		want     string
	}{
		{"off", pgtx.Settings{Idle: time.Minute}, "1min 7s off"},
		{"off", pgtx.Settings{Idle: math.MaxInt64, LockWait: time.Second, Durable: true}, "2147483647ms 1s on"},
		{"local", pgtx.Settings{Idle: time.Minute, LockWait: time.Microsecond, Durable: true}, "1min 1ms on"},
		{"remote_apply", pgtx.Settings{Idle: time.Minute, Durable: true, Also: "SET LOCAL lock_timeout = 0"}, "1min 0 remote_apply"},
	} {
		var got string
		db.InTx(func(tx *sqlx.Tx) error {
			tx.MustExec(`SET LOCAL lock_timeout = '7s'; SET LOCAL synchronous_commit = ` + c.commit)
			testenv.Must(t, c.settings.Apply(t.Context(), tx))
			return tx.Get(&got, `SELECT concat_ws(' ', current_setting('idle_in_transaction_session_timeout'),
				current_setting('lock_timeout'), current_setting('synchronous_commit'))`)
		})
		if got != c.want {
			t.Errorf("%+v after %s gave %q, want %q", c.settings, c.commit, got, c.want)
		}
	}
}

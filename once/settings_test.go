package once_test

import (
	"context"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

func TestCallback_LeavesNoSettingOnItsConnection(t *testing.T) {
	const (
		setSQL = `SET app.tenant = 'north'; SELECT set_config('app.user', 'ann', false); SET work_mem = '9MB';
			SET enable_seqscan = off; SET synchronous_commit = remote_apply; SET idle_in_transaction_session_timeout = '8h'`
		showSQL = `SELECT concat_ws('|', coalesce(current_setting('app.tenant', true), ''), coalesce(current_setting('app.user', true), ''),
			current_setting('work_mem'), current_setting('enable_seqscan'), current_setting('synchronous_commit'),
			current_setting('idle_in_transaction_session_timeout'))`
		connections = "||7MB|on|off|7h"
	)
	t.Parallel()
	w := worldAt(t, testenv.DirectDB(t), faults())
	w.db.SetMaxOpenConns(1)
	w.db.MustExec(`SET work_mem = '7MB'; SET synchronous_commit = off; SET idle_in_transaction_session_timeout = '7h'`)
	set := func(ctx context.Context, tx *sqlx.Tx) error {
		_, err := tx.ExecContext(ctx, setSQL)
		return err
	}
	isClean := func(after string) {
		t.Helper()
		if got := testenv.One[string](w.db, showSQL); got != connections {
			t.Errorf("%s left %s, want %s", after, got, connections)
		}
	}
	p := w.process(spec{OnResult: func(ctx context.Context, tx *sqlx.Tx, _ once.Outcome[payment, string]) error { return set(ctx, tx) }})
	local, err := once.DeclareLocal[int, int](p.store, once.LocalSpec[int]{Name: "book"})
	testenv.Must(t, err)

	limited, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	for k, ctx := range map[once.Key]context.Context{"local work": t.Context(), "local work with a deadline": limited} {
		_, _, err = local.Do(ctx, k, 1, func(ctx context.Context, tx *sqlx.Tx) (int, error) { return 1, set(ctx, tx) })
		testenv.Must(t, err)
		isClean(string(k))
	}
	p.submit(key, pay)
	p.run()
	w.untilCount(`name = 'charge' AND expires_at IS NOT NULL`, 1)
	isClean("a hook")
}

//go:build pgbouncer

package inbox_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestBoundary_SettingsBehindPgBouncer(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	pooler, err := stack.StartPgBouncer(t.Context(), server.Addr())
	testenv.Must(t, err)
	t.Cleanup(pooler.Close)
	for _, f := range []form{"single", "shared"} {
		direct := testenv.DBAt(t, server.URL())
		w := worldIn(t, testenv.Open(t, pooler.URL(), direct.Schema), 1)
		w.log.send(record("a", "k", "{}"), record("b", "k", "{}"), record("c", "k", "{}"), record("d", "k", "{}"))
		stop := w.run(w.inboxIn(f, inbox.Config{Retry: soon}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) error {
			if tx.MustExec(`SET SESSION AUTHORIZATION pg_monitor; SET DateStyle = German`); m.ID == "b" && m.Attempt == 1 {
				return errors.New("not yet")
			}
			return nil
		}))
		w.await(4, `SELECT count(*) FROM postroom.effect`)
		stop()
		w.wantEffects("a", "b", "c", "d")
	}
}

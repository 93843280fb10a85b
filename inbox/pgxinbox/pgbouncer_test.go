//go:build pgbouncer

package pgxinbox_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgxio"
)

// The pool keeps pgx's default of prepared statements, and each transaction meets another of the server's connections.
func TestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	pooler, err := stack.StartPgBouncer(t.Context(), testenv.Postgres(t, nil).Addr())
	testenv.Must(t, err)
	t.Cleanup(pooler.Close)
	db := testenv.Open(t, pooler.URL(), "postroom")
	for _, tx := range []interface{ Rollback() error }{db.MustBegin(), db.MustBegin(), db.MustBegin()} {
		testenv.Must(t, tx.Rollback())
	}
	prepare := func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement }
	testenv.Must(t, pgxio.Migrate(t.Context(), testenv.Pgx(t, db.URL, prepare), migrations.Config{}))
	w := worldIn(t, db, inbox.Config{}, prepare)
	w.handle(func(ctx context.Context, tx pgx.Tx, m inbox.Message) error { return w.useEverything(ctx, tx, m.ID) })
	for i := range 10 {
		w.deliver(fmt.Sprint(i), inbox.Applied)
	}
	if n := w.Int(`SELECT count(*) FROM postroom.effect`); n != 40 {
		t.Errorf("%d effects, want 40", n)
	}
}

package pgxinbox_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/pgxtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A sharedTx is a transaction that loans share, as the handlers of a shared commit do.
type sharedTx struct {
	pgtx.Tx
	t *testing.T
}

func beginShared(t *testing.T, db *testenv.Database, pool *pgxpool.Pool) sharedTx {
	tx, err := pgxtx.From(pool).Begin(t.Context())
	testenv.Must(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.ExecContext(t.Context(), db.SQL(`SELECT postroom.inbox_open_reset(60000)`))
	testenv.Must(t, err)
	return sharedTx{tx, t}
}

func (s sharedTx) next(fn func(pgx.Tx) error) error {
	if err := pgtx.Reset(s.t.Context(), s.Tx, ""); err != nil {
		return err
	}
	return pgtx.Lend(s.Tx, fn)
}

func oneConnection(cfg *pgxpool.Config) { cfg.MaxConns = 1 }

func TestSharedCommit_ResetComesBeforeAnyFirstUse(t *testing.T) {
	t.Parallel()
	db, proxy := testenv.DirectDB(t).Proxied() // since it names a statement
	var together atomic.Int32
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte("postroom_reset")) && bytes.Contains(request, []byte("argument")) {
			together.Add(1)
		}
		return netfault.Pass
	})
	ctx, pool := t.Context(), testenv.Pgx(t, db.URL, oneConnection)
	// It fails if it inherits a tenant or a role.
	const check = `SELECT concat(current_setting('app.tenant', true), NULLIF(current_setting('role'), 'none'), 0)::int WHERE $1::text <> ''`
	exec := func(tx pgx.Tx, query string, args ...any) error { _, err := tx.Exec(ctx, query, args...); return err }
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	for name, use := range map[string]func(pgx.Tx) error{
		"Exec":     func(tx pgx.Tx) error { return exec(tx, check, "argument") },
		"QueryRow": func(tx pgx.Tx) error { return tx.QueryRow(ctx, check, "argument").Scan(new(int)) },
		"no rows": func(tx pgx.Tx) error {
			if err := tx.QueryRow(ctx, check, "").Scan(new(int)); !errors.Is(err, pgx.ErrNoRows) {
				return fmt.Errorf("want no rows: %w", err)
			}
			return nil
		},
		"an option": func(tx pgx.Tx) error { return exec(tx, check, pgx.QueryExecModeExec, "a") },
		"a name":    func(tx pgx.Tx) error { return exec(tx, "check", "a") },
		"Conn":      func(tx pgx.Tx) error { _, err := tx.Conn().Exec(ctx, check, "a"); return err },
		"SendBatch": func(tx pgx.Tx) error {
			var b pgx.Batch
			b.Queue(check, "a")
			return tx.SendBatch(ctx, &b).Close()
		},
		"a savepoint that is rolled back": func(tx pgx.Tx) error {
			nested, err := tx.Begin(ctx)
			if err != nil {
				return err
			}
			return errors.Join(nested.Rollback(ctx), exec(tx, check, "a"))
		},
		"after a cancelled call": func(tx pgx.Tx) error {
			_, _ = tx.Exec(cancelled, check, "a")
			return exec(tx, check, "a")
		},
		"after a bad argument": func(tx pgx.Tx) error {
			_ = exec(tx, check, make(chan int))
			return exec(tx, check, "a")
		},
	} {
		s := beginShared(t, db, pool)
		testenv.Must(t, pgtx.Lend(s.Tx, func(tx pgx.Tx) error { _, err := tx.Prepare(ctx, "check", check); return err }))
		for i := range 6 {
			if err := s.next(func(tx pgx.Tx) error {
				return errors.Join(use(tx), exec(tx, `SET LOCAL app.tenant = 'north'; SET LOCAL ROLE pg_monitor`))
			}); err != nil {
				t.Fatalf("%s, in loan %d: %v", name, i, err)
			}
		}
		testenv.Must(t, s.Commit(ctx))
	}
	if n := together.Load(); n != 6 {
		t.Errorf("%d resets went with a statement, want 6", n)
	}
	wantNothingPrepared(t, pool)
}

func wantNothingPrepared(t *testing.T, pool *pgxpool.Pool) {
	t.Helper()
	var n int
	testenv.Must(t, pool.QueryRow(t.Context(), `SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'postroom%'`, pgx.QueryExecModeExec).Scan(&n))
	if n != 0 {
		t.Errorf("%d prepared statements outlive their transaction", n)
	}
}

func TestSharedCommit_FailedResetIsToldFromAFailedStatement(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`CREATE TABLE postroom.t (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED CHECK (n >= 0))`)
	ctx, pool, insert := t.Context(), testenv.Pgx(t, db.URL, oneConnection), db.SQL(`INSERT INTO postroom.t VALUES ($1)`)
	for _, c := range []struct {
		before string
		n      int
		want   string
	}{
		{`SELECT`, -1, "statement 23514"},
		{db.SQL(`INSERT INTO postroom.t VALUES (0)`), 9, "reset 23505"},
		{`SET TRANSACTION READ ONLY`, 9, "reset " + pgtx.ErrReadOnly.Error()},
	} {
		s := beginShared(t, db, pool)
		for n := range 4 {
			testenv.Must(t, s.next(func(tx pgx.Tx) error { _, err := tx.Exec(ctx, insert, n); return err }))
		}
		testenv.Must(t, s.next(func(tx pgx.Tx) error { _, err := tx.Exec(ctx, c.before); return err }))
		err := s.next(func(tx pgx.Tx) error { _, err := tx.Exec(ctx, insert, c.n); return err })
		got := "statement " + sqlstate.Of(err)
		if late, ok := errors.AsType[*pgtx.ResetError](err); ok {
			got = "reset " + cmp.Or(sqlstate.Of(late.Err), late.Error())
		}
		if got != c.want {
			t.Errorf("after %s: got %s, want %s", c.before, got, c.want)
		}
		testenv.Must(t, s.Rollback())
		wantNothingPrepared(t, pool)
	}
}

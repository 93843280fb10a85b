package pgxinbox_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// These tests are of what only pgx has. POSTROOM_DRIVER=pgx runs those of package inbox on it too.
func TestMain(m *testing.M) { testenv.Main(m) }

// A world is a consumer on pgx, whose handlers write their effects to a table.
type world struct {
	*testenv.Database
	*inboxtest.Consumer
	t    *testing.T
	pool *pgxpool.Pool
	in   *pgxinbox.Inbox
}

func newWorld(t *testing.T, cfg inbox.Config, tune ...func(*pgxpool.Config)) *world {
	t.Parallel()
	return worldIn(t, testenv.DB(t), cfg, tune...)
}

func worldIn(t *testing.T, db *testenv.Database, cfg inbox.Config, tune ...func(*pgxpool.Config)) *world {
	db.Do(`CREATE TABLE postroom.effect (id text, n integer)`)
	w := &world{Database: db, t: t, pool: testenv.Pgx(t, db.URL, tune...)}
	cfg.Schema, cfg.Logger = db.Schema, testenv.Logger(t)
	var err error
	w.in, err = pgxinbox.New(w.pool, "billing", cfg)
	testenv.Must(t, err)
	w.Consumer = inboxtest.New(t, w.in)
	return w
}

func (w *world) write(ctx context.Context, tx pgx.Tx, id string) error {
	_, err := tx.Exec(ctx, w.SQL(`INSERT INTO postroom.effect (id) VALUES ($1)`), id)
	return err
}

// handle registers a handler that writes the message's id, and then does what then does.
func (w *world) handle(then pgxinbox.Handler) {
	w.in.Handle(inbox.Route{}, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		if err := w.write(ctx, tx, m.ID); err != nil {
			return err
		}
		return then(ctx, tx, m)
	})
}

func (w *world) deliver(id string, want inbox.Result) {
	w.t.Helper()
	if got := w.Deliver(outbox.Message{Topic: "orders", ID: id}); got.Result != want || got.Attempt > 1 {
		w.t.Fatalf("%s was %s in attempt %d, want %s; parked: %+v", id, got.Result, got.Attempt, want, w.Parked())
	}
}

func (w *world) wantEffects(ids ...string) {
	w.t.Helper()
	if got := testenv.All[string](w.Database, `SELECT id FROM postroom.effect ORDER BY id`); !slices.Equal(got, ids) {
		w.t.Fatalf("effects are %q, want %q", got, ids)
	}
}

func (w *world) copyRow(ctx context.Context, tx pgx.Tx, id string) error {
	_, err := tx.CopyFrom(ctx, pgx.Identifier{w.Schema, "effect"}, []string{"id", "n"}, pgx.CopyFromRows([][]any{{id, 1}}))
	return err
}

// useEverything writes three effects, whose ids start with id.
func (w *world) useEverything(ctx context.Context, tx pgx.Tx, id string) error {
	var batch pgx.Batch
	batch.Queue(w.SQL(`INSERT INTO postroom.effect (id) VALUES ($1) RETURNING id`), id+" batched").QueryRow(func(r pgx.Row) error { return r.Scan(new(string)) })
	undone := pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SELECT 1/0`)
		return errors.Join(err, w.write(ctx, tx, "undone"))
	})
	if err := errors.Join(tx.SendBatch(ctx, &batch).Close(), w.copyRow(ctx, tx, id+" copied"),
		pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return w.write(ctx, tx, id+" saved") })); err != nil {
		return err
	}
	rows, _ := tx.Query(ctx, w.SQL(`SELECT id FROM postroom.effect WHERE starts_with(id, @id)`), pgx.NamedArgs{"id": id + " "})
	got, err := pgx.CollectRows(rows, pgx.RowToStructByName[struct{ ID string }])
	if none := tx.QueryRow(ctx, `SELECT 1 WHERE false`).Scan(new(int)); err == nil && (len(got) != 3 || undone == nil || !errors.Is(none, pgx.ErrNoRows)) {
		return fmt.Errorf("got %v, %s and %s", got, fmt.Sprint(undone), fmt.Sprint(none))
	}
	return err
}

func TestEffectOnce_InEveryQueryMode(t *testing.T) {
	for mode := pgx.QueryExecModeCacheStatement; mode <= pgx.QueryExecModeSimpleProtocol; mode++ {
		t.Run(mode.String(), func(t *testing.T) {
			w := newWorld(t, inbox.Config{}, func(cfg *pgxpool.Config) {
				if cfg.ConnConfig.DefaultQueryExecMode = mode; mode > pgx.QueryExecModeCacheDescribe {
					cfg.ConnConfig.StatementCacheCapacity, cfg.ConnConfig.DescriptionCacheCapacity = 0, 0
				}
			})
			w.handle(func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
				if m.ID == "retried" && m.Attempt == 1 {
					return retry.Permanent(errors.New("not yet"))
				}
				if newer, err := w.in.Newer(ctx, tx, m.ID, 1); !newer {
					return errors.Join(err, errors.New("stale"))
				}
				return w.useEverything(ctx, tx, m.ID)
			})
			w.Attack(outbox.Message{Topic: "orders", ID: "a"}, func() int { return w.Int(`SELECT count(*) FROM postroom.effect WHERE id = 'a copied'`) })
			w.deliver("retried", inbox.Dead)
			w.Redrive("retried")
			w.Retry()
			w.wantEffects("a", "a batched", "a copied", "a saved", "retried", "retried batched", "retried copied", "retried saved")
		})
	}
}

func TestEffectOnce_LargeObjects(t *testing.T) {
	w := newWorld(t, inbox.Config{})
	var kept pgx.LargeObjects
	w.handle(func(ctx context.Context, tx pgx.Tx, _ inbox.Message) error {
		kept = tx.LargeObjects()
		oid, err := kept.Create(ctx, 0)
		return errors.Join(err, kept.Unlink(ctx, oid))
	})
	w.deliver("a", inbox.Applied)
	if _, err := kept.Create(t.Context(), 0); !errors.Is(err, pgx.ErrTxClosed) {
		t.Errorf("after the handler: %v", err)
	}
}

func TestEffectOnce_HandlerEndsItsTransaction(t *testing.T) {
	w := newWorld(t, inbox.Config{})
	w.handle(func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		switch m.ID {
		case "commit":
			_ = tx.Commit(ctx)
		case "rollback":
			_ = tx.Rollback(ctx)
		default:
			_, _ = tx.Conn().Exec(ctx, "COMMIT")
		}
		return nil
	})
	for _, id := range []string{"commit", "rollback", "sql"} {
		w.deliver(id, inbox.Dead)
	}
	w.wantEffects()
}

func TestNoStall_WhatAHandlerLeavesOpen(t *testing.T) {
	w := newWorld(t, inbox.Config{}, oneConnection)
	var (
		keptTx   pgx.Tx
		keptRows pgx.Rows
	)
	w.handle(func(ctx context.Context, tx pgx.Tx, m inbox.Message) (err error) {
		var batch pgx.Batch
		switch keptTx = tx; m.ID {
		case "rows":
			keptRows, err = tx.Query(ctx, `SELECT generate_series(1, 100000)`) //nolint:sqlclosecheck // which is the test
		case "row":
			tx.QueryRow(ctx, `SELECT 1`)
		case "savepoint":
			_, err = tx.Begin(ctx)
		case "batch":
			batch.Queue(`SELECT 1`)
			tx.SendBatch(ctx, &batch)
		case "failing rows":
			_, err = tx.Query(ctx, `SELECT 1/n FROM generate_series(9999, 0, -1) n`) //nolint:sqlclosecheck // likewise
		case "panicking batch":
			batch.Queue(`SELECT 1`).QueryRow(func(pgx.Row) error { panic("in a callback") })
			tx.SendBatch(ctx, &batch)
		case "panicking copy":
			_, err = tx.CopyFrom(ctx, pgx.Identifier{w.Schema, "effect"}, []string{"id"}, pgx.CopyFromFunc(func() ([]any, error) { panic("in a source") }))
		case "panicking value":
			_, err = tx.CopyFrom(ctx, pgx.Identifier{w.Schema, "effect"}, []string{"id"}, pgx.CopyFromRows([][]any{{"fine"}, {panickingValue{}}}))
		}
		return err
	})
	for _, id := range []string{"rows", "row", "savepoint", "batch"} {
		w.deliver(id, inbox.Applied)
	}
	if n := w.pool.Stat().NewConnsCount(); n != 1 {
		t.Errorf("that took %d connections", n)
	}
	if err := w.write(t.Context(), keptTx, "late"); !errors.Is(err, pgx.ErrTxClosed) || keptRows.Next() || keptRows.Err() == nil || keptTx.Conn() != nil {
		t.Errorf("after the handler: %v and %v", err, keptRows.Err())
	}
	for _, id := range []string{"failing rows", "panicking batch", "panicking copy", "panicking value"} {
		w.deliver(id, inbox.Retrying)
	}
	w.wantEffects("batch", "row", "rows", "savepoint")
}

func TestSharedCommit_LeavesNoTenantOnTheConnection(t *testing.T) {
	w := newWorld(t, inbox.Config{SharedCommit: true}, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	w.handle(func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		var inherited string
		err := tx.QueryRow(ctx, `SELECT concat(current_setting('app.tenant', true)), set_config('app.tenant', $1, false)`, m.ID).Scan(&inherited, nil)
		if inherited != "" {
			t.Errorf("%s inherited the tenant %s", m.ID, inherited)
		}
		if m.ID == "retried" && m.Attempt == 1 {
			return errors.New("not yet")
		}
		return err
	})
	w.deliver("a", inbox.Applied)
	w.deliver("retried", inbox.Retrying)
	w.Retry()
	w.deliver("b", inbox.Applied)
	w.wantEffects("a", "b", "retried")
}

type panickingValue struct{}

func (panickingValue) Value() (driver.Value, error) { panic("in a value") }

func TestNoStall_HandlerOutlivesItsTimeout(t *testing.T) {
	w := newWorld(t, inbox.Config{Timeout: time.Second}, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	late := make(chan error, 1)
	w.in.Handle(inbox.Route{}, func(_ context.Context, tx pgx.Tx, m inbox.Message) error {
		ctx, conn := context.Background(), tx.Conn()
		err := w.write(ctx, tx, m.ID) // on a busy machine the time may run out here
		if err == nil {
			_, err = tx.Exec(ctx, `SELECT pg_sleep(600)`)
		}
		if _, rawErr := conn.Exec(ctx, w.SQL(`INSERT INTO postroom.effect VALUES ('raw')`)); err == nil || rawErr == nil {
			t.Errorf("after the timeout: %v and %v", err, rawErr)
		}
		late <- w.write(ctx, tx, "late")
		return nil
	})
	w.deliver("a", inbox.Retrying) // which needs the claim that the sleeper had
	if err := testenv.Receive(t, "the handler to return", late); !errors.Is(err, pgx.ErrTxClosed) {
		t.Errorf("after the timeout: %v", err)
	}
	w.wantEffects()
}

func TestOutage_SilentAndDeadConnections(t *testing.T) {
	t.Parallel()
	direct := testenv.DB(t)
	db, proxy := direct.Proxied()
	cfg := inbox.Config{Timeout: 300 * time.Millisecond, DatabaseTimeout: time.Second, PollInterval: 20 * time.Millisecond}
	w := worldIn(t, db, cfg, func(cfg *pgxpool.Config) { cfg.MaxConns = 2 })
	var silence sync.Once
	w.handle(func(_ context.Context, _ pgx.Tx, m inbox.Message) error {
		if m.ID == "silent" {
			silence.Do(proxy.Swallow)
		}
		return nil
	})
	testenv.Go(t, w.in.Work)
	for i, id := range []string{"first", "dead", "silent"} {
		if id == "dead" {
			proxy.Reset()
		}
		testenv.Must(t, w.in.Process(t.Context(), inbox.Record{Topic: "orders", Offset: int64(i), Headers: []inbox.Header{{Name: "message_id", Value: []byte(id)}}}))
	}
	// A handler that ran past its timeout runs again by now, so it still uses w and may yet silence the proxy.
	witness := &world{Database: direct, t: t}
	testenv.Eventually(t, "the effects", func() bool { return witness.Int(`SELECT count(*) FROM postroom.effect`) >= 3 })
	witness.wantEffects("dead", "first", "silent")
}

func TestOutage_LostConnectionIsClassifiedAsOne(t *testing.T) {
	t.Parallel()
	db, proxy := testenv.DB(t).Proxied()
	w, lost, once := worldIn(t, db, inbox.Config{}), error(nil), new(atomic.Bool)
	w.handle(func(ctx context.Context, tx pgx.Tx, _ inbox.Message) error {
		if once.Swap(true) {
			return nil
		}
		proxy.Reset()
		lost = w.write(ctx, tx, "lost")
		return lost
	})
	w.deliver("a", inbox.Applied)
	if v := retry.SQL(lost); v.Class != retry.ClassOutage {
		t.Errorf("%v is %+v", lost, v)
	}
}

func TestSchemaChange_CostsNoAttempt(t *testing.T) {
	w := newWorld(t, inbox.Config{}, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	w.handle(func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		if err := w.copyRow(ctx, tx, m.ID); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, w.SQL(`SELECT * FROM postroom.effect`))
		_, err := pgx.CollectRows(rows, pgx.RowToMap)
		return err
	})
	w.deliver("a", inbox.Applied)
	w.Do(`ALTER TABLE postroom.effect ADD COLUMN note text`)
	w.deliver("b", inbox.Applied)
	w.Do(`ALTER TABLE postroom.effect ALTER n TYPE bigint`)
	w.deliver("c", inbox.Applied)
	w.wantEffects("a", "a", "b", "b", "c", "c")
}

func TestClaim(t *testing.T) {
	w := newWorld(t, inbox.Config{})
	record := inbox.Record{Topic: "orders", Headers: []inbox.Header{{Name: "message_id", Value: []byte("a")}}}
	for _, want := range []bool{true, false} {
		testenv.Must(t, pgx.BeginFunc(t.Context(), w.pool, func(tx pgx.Tx) error {
			fresh, err := w.in.Claim(t.Context(), tx, record)
			if fresh != want {
				t.Errorf("fresh is %v, want %v", fresh, want)
			}
			return err
		}))
	}
	if _, err := w.in.Claim(t.Context(), nil, record); err == nil {
		t.Error("a claim without a transaction passed")
	}
}

func TestAnotherClientEncodingIsRefused(t *testing.T) {
	w := newWorld(t, inbox.Config{}, func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["client_encoding"] = "LATIN1" })
	if _, err := w.in.Import(t.Context(), "López"); err == nil || !strings.Contains(err.Error(), "client_encoding=UTF8") {
		t.Errorf("got %v", err)
	}
}

func TestTenant(t *testing.T) {
	w := newWorld(t, inbox.Config{})
	w.in.Use(pgxinbox.Logging(testenv.Logger(t)), pgxinbox.Tenant(inbox.TenantConfig{Role: "pg_monitor"}))
	var got string
	w.in.Handle(inbox.Route{}, func(ctx context.Context, tx pgx.Tx, _ inbox.Message) error {
		return tx.QueryRow(ctx, `SELECT current_setting('app.tenant') || ' as ' || current_user`).Scan(&got)
	})
	if w.Deliver(outbox.Message{Topic: "orders", Headers: map[string]string{"tenant": "o'hara"}}); got != "o'hara as pg_monitor" {
		t.Errorf("the handler ran for %q", got)
	}
	w.deliver("no tenant", inbox.Dead)
}

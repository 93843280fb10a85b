package pgxonce_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/once/pgxonce"
	"github.com/postroom/postroom/outbox"
)

// These tests are of the methods that take a pgx.Tx. POSTROOM_DRIVER=pgx runs those of package once on pgx too.
func TestMain(m *testing.M) { testenv.Main(m) }

type world struct {
	*testenv.Database
	t     *testing.T
	pool  *pgxpool.Pool
	store *once.Store
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`CREATE TABLE postroom.effect (note text)`)
	// The test's own statements must work behind a pooler.
	w := &world{Database: db, t: t, pool: testenv.Pgx(t, db.URL, func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec })}
	var err error
	w.store, err = pgxonce.NewWithReserved(w.pool, testenv.Pgx(t, db.URL), once.Config{Schema: db.Schema, PollInterval: 10 * time.Millisecond, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	return w
}

func (w *world) note(ctx context.Context, tx pgx.Tx, note string) error {
	_, err := tx.Exec(ctx, w.SQL(`INSERT INTO postroom.effect VALUES ($1)`), note)
	return err
}

func (w *world) awaitNotes(want ...string) {
	w.t.Helper()
	testenv.Eventually(w.t, "the notes", func() bool { return w.Int(`SELECT count(*) FROM postroom.effect`) >= len(want) })
	if got := testenv.All[string](w.Database, `SELECT note FROM postroom.effect ORDER BY note`); !slices.Equal(got, want) {
		w.t.Fatalf("the notes are %q, want %q", got, want)
	}
}

func TestOperationFromHandlers(t *testing.T) {
	w := newWorld(t)
	charge, err := pgxonce.Declare(w.store, once.Spec[int, string]{
		Name: "charge",
		Call: func(_ context.Context, r once.Request[int]) (once.Result[string], error) {
			if r.Input == 0 {
				return once.Result[string]{}, once.ErrAccepted
			}
			return once.Result[string]{Value: "paid"}, nil
		},
	}, func(ctx context.Context, tx pgx.Tx, o once.Outcome[int, string]) error {
		return w.note(ctx, tx, fmt.Sprintf("%s %s %v", o.Key, o.Result.Value, o.Err == nil))
	})
	testenv.Must(t, err)
	in, err := pgxinbox.New(w.pool, "billing", inbox.Config{Schema: w.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		switch key := once.Key(m.ID); key {
		case "done":
			_, err := charge.Do(ctx, key, 1)
			return err
		case "cancelled":
			err := charge.Submit(ctx, tx, key, 1)
			if cancelled, cancelErr := charge.Cancel(ctx, tx, key); !cancelled {
				return errors.Join(cancelErr, errors.New("not cancelled"))
			}
			return err
		case "confirmed", "rejected":
			return charge.Submit(ctx, tx, key, 0)
		case "webhook":
			if _, err := tx.Exec(ctx, `SET LOCAL ROLE pg_monitor`); err != nil {
				return err
			}
			return charge.Confirm(ctx, tx, "confirmed", once.Result[string]{Value: "later"})
		default:
			return charge.Submit(ctx, tx, key, 1)
		}
	})
	it := inboxtest.New(t, in)
	deliver := func(ids ...string) {
		for _, id := range ids {
			if got := it.Deliver(outbox.Message{Topic: "orders", ID: id}); got.Result != inbox.Applied {
				t.Fatalf("%s was %s: %+v", id, got.Result, it.Parked())
			}
		}
	}
	deliver("done", "submitted", "cancelled", "confirmed", "rejected")
	stop := testenv.Go(t, w.store.Run)
	w.awaitNotes("cancelled  false", "done paid true", "submitted paid true")
	testenv.Eventually(t, "two accepted calls", func() bool { return w.Int(`SELECT count(*) FROM postroom.operation WHERE state = 'processing'`) == 2 })
	stop()
	deliver("webhook")
	testenv.Must(t, pgx.BeginFunc(t.Context(), w.pool, func(tx pgx.Tx) error { return charge.Reject(t.Context(), tx, "rejected", "", "no") }))
	w.awaitNotes("cancelled  false", "confirmed later true", "done paid true", "rejected  false", "submitted paid true")
}

func TestEffectOnce_LocalWork(t *testing.T) {
	w := newWorld(t)
	book, err := pgxonce.DeclareLocal[int, string](w.store, once.LocalSpec[int]{Name: "book"})
	testenv.Must(t, err)
	for i, want := range []string{"false true", "booked false false", "booked true false"} {
		out, replayed, err := book.Do(t.Context(), "k", 1, func(ctx context.Context, tx pgx.Tx) (string, error) {
			err := w.note(ctx, tx, fmt.Sprint("run ", i))
			if i == 0 {
				_ = tx.Commit(ctx)
			}
			return "booked", err
		})
		if got := strings.TrimSpace(fmt.Sprintln(out, replayed, err != nil)); got != want {
			t.Errorf("call %d gave %s (%v), want %s", i, got, err, want)
		}
	}
	w.awaitNotes("run 1")
}

func TestEffectOnce_HTTP(t *testing.T) {
	w := newWorld(t)
	h, err := oncehttp.Idempotent(w.store, oncehttp.ServerConfig{Name: "order", Caller: func(*http.Request) string { return "ann" }},
		func(rw http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
			err := w.note(r.Context(), tx, r.URL.Path)
			if tx.QueryRow(r.Context(), `SELECT 'left open'`); r.URL.Path == "/refused" {
				rw.WriteHeader(http.StatusConflict)
			}
			return err
		})
	testenv.Must(t, err)
	for path, want := range map[string]int{"/placed": http.StatusOK, "/refused": http.StatusConflict} {
		for range 2 {
			rec, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, nil)
			req.Header.Set("Idempotency-Key", path[1:])
			if h.ServeHTTP(rec, req); rec.Code != want {
				t.Errorf("%s got %d %s, want %d", path, rec.Code, rec.Body, want)
			}
		}
	}
	w.awaitNotes("/placed")
}

func TestCodeForTheOtherDriverIsRefused(t *testing.T) {
	w := newWorld(t)
	spec := once.Spec[int, int]{
		Name:     "charge",
		Call:     func(context.Context, once.Request[int]) (once.Result[int], error) { return once.Result[int]{}, nil },
		OnResult: func(context.Context, *sqlx.Tx, once.Outcome[int, int]) error { return nil },
	}
	var errs [4]error
	_, errs[0] = once.Declare(w.store, spec)
	_, errs[1] = pgxonce.Declare(w.store, spec, nil)
	_, errs[2] = once.DeclareLocal[int, int](w.store, once.LocalSpec[int]{Name: "book"})
	_, errs[3] = pgxonce.New(w.pool, once.Config{Reserved: w.DB})
	for i, err := range errs {
		if err == nil || !strings.Contains(err.Error(), "sqlx") {
			t.Errorf("mistake %d gave %v", i, err)
		}
	}
}

package inbox_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

type stockError struct{ cause error }

func (e *stockError) Error() string { return "out of stock" }
func (e *stockError) Unwrap() error { return e.cause }

// breakages are the ways in which users' code can fail to return in order.
var breakages = map[string]func() error{
	"panic":  func() error { panic("4111-1111") },
	"goexit": func() error { runtime.Goexit(); return nil },
	"nil":    func() error { return fmt.Errorf("reserve: %w", (*stockError)(nil)) },
}

var soon = retry.Policy{MaxAttempts: 2, BaseWait: time.Millisecond, MaxWait: time.Millisecond}

func TestBoundary_Handler(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		for name := range breakages {
			w.log.send(record(name, name, "{}"))
		}
		w.log.send(record("good", "good", "{}"))
		w.run(w.inboxIn(f, inbox.Config{Retry: soon}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
			if m.ID == "good" {
				return nil
			}
			return breakages[m.ID]()
		}))
		for name := range breakages {
			w.awaitParked(name, "dead:attempts")
		}
		w.drain()
		w.wantEffects("good")
	})
}

type brokenValue struct{}

func (brokenValue) Value() (driver.Value, error) { panic("no value") }

func TestNoStall_PanicInsideDatabaseSQL(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("bad", "a", "{}"), record("good", "b", "{}"))
	in, err := inbox.New(w.DB, consumer, w.config(inbox.Config{Workers: 1}))
	testenv.Must(t, err)
	in.Handle(inbox.Route{Topic: topic}, w.handler(func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if m.ID == "good" {
			return nil
		}
		return tx.QueryRowContext(ctx, `SELECT $1::text`, brokenValue{}).Scan(new(string))
	}))
	w.run(in)
	w.awaitParked("bad", "dead:permanent")
	w.drain()
	w.wantEffects("good")
}

// tenantWorld has a role without rights on our tables, and a deferred trigger that records as whom it ran.
func tenantWorld(t *testing.T) (w *world, role string) {
	w = newWorld(t, 1)
	w.Do(`CREATE FUNCTION postroom.note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
			INSERT INTO postroom.noted VALUES (NEW.id, current_setting('role'), current_setting('app.tenant', true)); RETURN NULL;
		END $$;
		CREATE TABLE postroom.noted (id text, role text, tenant text);
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON postroom.effect INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION postroom.note()`)
	return w, "pg_monitor"
}

func TestBoundary_HandlerSettings(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		for _, scope := range []string{"LOCAL", "SESSION"} {
			w, role := tenantWorld(t)
			var failed atomic.Bool
			enter := func(tx *sqlx.Tx, batch ...inbox.Message) error {
				var inherited string
				err := tx.Get(&inherited, `SELECT concat(NULLIF(current_setting('role'), 'none'), substring(current_setting('TimeZone') FROM 'Tokyo'))`)
				if err != nil || inherited != "" {
					t.Errorf("%s inherited %q, %v", batch[0].ID, inherited, err)
				}
				for _, m := range batch {
					tx.MustExec(w.effectSQL, m.ID, m.Key, m.Payload)
					if m.ID == "b" && m.Attempt == 1 {
						failed.Store(true)
						return errors.New("not yet")
					}
				}
				_, err = tx.Exec(strings.ReplaceAll(`SET LOCAL app.tenant = 'north'; SET @ ROLE `+role+`; SET @ search_path = '';
					SET @ TimeZone = 'Asia/Tokyo'; SET @ DateStyle = German; SET @ client_encoding = LATIN1`, "@", scope))
				return err
			}
			in := w.bare(inbox.Config{SharedCommit: f == "shared", Retry: soon, Workers: 1})
			if f == "batch" {
				in.HandleBatch(inbox.Route{Topic: topic}, func(_ context.Context, tx *sqlx.Tx, b []inbox.Message) error { return enter(tx, b...) })
			} else {
				in.Handle(inbox.Route{Topic: topic}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) error { return enter(tx, m) })
			}
			w.log.send(record("a", "k", "{}"), record("b", "k", "{}"), record("c", "k", "{}"), record("d", "k", "{}"))
			stop := w.run(in)
			w.await(4, `SELECT count(*) FROM postroom.noted WHERE role = $1 AND tenant = 'north'`, role)
			stop()
			w.wantEffects("a", "b", "c", "d")
			if !failed.Load() {
				t.Error("nothing was retried")
			}
		}
	})
}

func TestSharedCommit_KeepsTenantsApart(t *testing.T) {
	t.Parallel()
	w, _ := tenantWorld(t)
	w.log.send(record("a", "k", "north"), record("b", "k", ""), record("c", "k", "south"), record("d", "k", ""))
	w.run(w.inbox(inbox.Config{SharedCommit: true}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if len(m.Payload) > 0 {
			tx.MustExec(`SELECT set_config('app.tenant', $1, true)`, string(m.Payload))
		}
		return nil
	}))
	w.drain()
	if got := testenv.One[string](w.Database, `SELECT string_agg(concat(id, '=', tenant), ' ' ORDER BY id) FROM postroom.noted`); got != "a=north b= c=south d=" {
		t.Errorf("the deferred triggers saw %s", got)
	}
	w.want(1, `SELECT count(DISTINCT xmin::text) FROM postroom.effect`)
}

func TestSharedCommit_KeepsADemandForASaferCommit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("a", "k", ""), record("b", "k", ""), record("c", "k", ""))
	w.run(w.inbox(inbox.Config{SharedCommit: true}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if m.ID == "a" {
			tx.MustExec(`SET LOCAL synchronous_commit = remote_apply`)
		}
		var got string
		if err := tx.Get(&got, `SHOW synchronous_commit`); got != "remote_apply" {
			t.Errorf("at %s, synchronous_commit is %q, %v", m.ID, got, err)
		}
		return nil
	}))
	w.drain()
	w.want(1, `SELECT count(DISTINCT xmin::text) FROM postroom.effect`)
}

func TestNoStall_RetryMadeReadOnly(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("a", "k", "{}"))
	w.run(w.inbox(inbox.Config{Retry: soon}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if tx.MustExec(`SET TRANSACTION READ ONLY`); m.Attempt == 1 {
			return errors.New("not yet")
		}
		return nil
	}))
	w.awaitParked("a", "dead:permanent")
	w.want(1, `SELECT count(*) FROM postroom.parked WHERE last_error LIKE '%READ ONLY%'`)
}

type brokenObserver struct {
	fail  func() error
	calls atomic.Int64
}

func (o *brokenObserver) Handle(ctx context.Context, _ inbox.Call) (context.Context, func(error)) {
	switch o.calls.Add(1) % 4 {
	case 0:
		_ = o.fail()
	case 1:
		return nil, nil
	case 2:
		ended, cancel := context.WithCancel(ctx)
		cancel()
		return ended, nil
	}
	return ctx, func(error) { _ = o.fail() }
}
func (o *brokenObserver) Settled(inbox.Outcome)   { _ = o.fail() }
func (o *brokenObserver) Progress(inbox.Progress) { _ = o.fail() }

func TestBoundary_Observer(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"panic", "goexit"} {
		w := newWorld(t, 1)
		var log strings.Builder
		cfg := w.config(inbox.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		cfg.Observer = &brokenObserver{fail: breakages[name]}
		in, err := inbox.New(w.DB, consumer, cfg)
		testenv.Must(t, err)
		in.Handle(inbox.Route{Topic: topic}, w.handler(nil))
		ids := []string{"a", "b", "c", "d"}
		for _, id := range ids {
			w.log.send(record(id, "k", "{}"))
		}
		stop := w.run(in)
		w.drain()
		stop()
		w.wantEffects(ids...)
		w.want(0, `SELECT count(*) FROM postroom.parked`)
		if strings.Count(log.String(), "an observer fails") != 1 || strings.Contains(log.String(), "4111-1111") {
			t.Errorf("want one line without the panic's value, got:\n%s", &log)
		}
	}
}

func TestBoundary_Extractor(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.inbox(inbox.Config{Extract: func(m *inbox.Message) error {
		err := inbox.ExtractPostroom(m)
		if fail := breakages[string(m.Payload)]; fail != nil {
			return fail()
		}
		return err
	}}, nil)
	for name := range breakages {
		w.log.send(record(name, name, name))
	}
	w.log.send(record("good", "good", "{}"))
	w.run(in)
	w.drain()
	for name := range breakages {
		w.awaitParked(name, "dead:undecodable")
		w.process(in, record("own-"+name, "own-"+name, name))
		w.awaitParked("own-"+name, "dead:undecodable")
	}
	w.wantEffects("good")
}

package once_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

type stockError struct{ cause error }

func (e *stockError) Error() string { return "out of stock" }
func (e *stockError) Unwrap() error { return e.cause }

// breakdowns are the ways in which users' code can fail to return in order.
var breakdowns = map[string]func() error{
	"panic":       func() error { panic("boom") },
	"Goexit":      func() error { runtime.Goexit(); return nil },
	"wrapped nil": func() error { return retry.Retryable(fmt.Errorf("reserve: %w", (*stockError)(nil))) },
}

func TestNoBlindRetry_CodeThatBreaksDown(t *testing.T) {
	for name, breakDown := range breakdowns {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, faults())
			var lookups, hooks atomic.Int32
			p := w.process(spec{
				Workers: 1,
				Retry:   retry.Policy{Classifiers: []retry.Classifier{func(error) retry.Verdict { return retry.Verdict{Class: retry.ClassRetryable} }}},
				Call: func(ctx context.Context, r request) (result, error) {
					_, _ = w.call(ctx, r)
					return result{}, breakDown()
				},
				Lookup: func(ctx context.Context, r request) (result, error) {
					if lookups.Add(1) == 1 {
						return result{}, breakDown()
					}
					return w.lookup(ctx, r)
				},
				OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
					if hooks.Add(1) <= 2 {
						return breakDown()
					}
					return w.notify(ctx, tx, o)
				},
			})
			p.submit(key, pay)
			p.run()
			w.rests(paidOnce)
			w.untilNoted("panic")
		})
	}
}

// A brittle value ends its goroutine when it is encoded or decoded, if it says so.
type brittle struct{ when string }

func (b brittle) MarshalText() ([]byte, error) {
	if b.when == "encode" {
		runtime.Goexit()
	}
	return []byte(b.when), nil
}

func (b *brittle) UnmarshalText(text []byte) error {
	if b.when = string(text); b.when == "decode" {
		panic("boom")
	}
	return nil
}

type brokenObserver struct{}

func (brokenObserver) TraceParent(context.Context) string { panic("boom") }
func (brokenObserver) Changed(once.Change)                { runtime.Goexit() }
func (brokenObserver) Begin(context.Context, once.Step) (context.Context, func(error)) {
	return nil, func(error) { panic("boom") }
}

type brokenLog struct{ slog.Handler }

func (brokenLog) Handle(context.Context, slog.Record) error { panic("boom") }

func TestNoSilence_CodecsAndHelpersThatBreakDown(t *testing.T) {
	w := newWorld(t, faults())
	store, err := once.New(w.db.DB, once.Config{Schema: w.db.Schema, Observer: brokenObserver{}, Logger: slog.New(brokenLog{testenv.Logger(t).Handler()})})
	testenv.Must(t, err)
	op, err := once.Declare(store, once.Spec[brittle, brittle]{
		Name: "brittle", Workers: 1,
		Retry: retry.Policy{Classifiers: []retry.Classifier{func(error) retry.Verdict { panic("boom") }}},
		Fingerprint: func(in brittle) []byte {
			if in.when == "Fingerprint" {
				panic("boom")
			}
			return []byte(in.when)
		},
		Call: func(_ context.Context, r once.Request[brittle]) (once.Result[brittle], error) {
			if r.Key == "classifier" {
				return once.Result[brittle]{}, errors.New("busy")
			}
			return once.Result[brittle]{Value: brittle{string(r.Key)}}, nil
		},
	})
	testenv.Must(t, err)
	for _, when := range []string{"encode", "decode", "Fingerprint"} {
		if _, err := op.Do(t.Context(), "refused", brittle{when}); retry.Classify(err).Class != retry.ClassPermanent {
			t.Errorf("an input that breaks %s gave %v", when, err)
		}
	}
	for _, k := range []once.Key{"classifier", "decode", "encode", "fine", "stored"} {
		w.db.InTx(func(tx *sqlx.Tx) error { return op.Submit(t.Context(), tx, k, brittle{}) })
	}
	w.db.Do(`UPDATE postroom.operation SET input = '"decode"' WHERE key = 'stored'`)
	testenv.Go(t, store.Run)
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation WHERE next_at IS NOT NULL`)
	got := testenv.One[string](w.db, `SELECT string_agg(concat_ws(' ', key, state, attention), ', ' ORDER BY key) FROM postroom.operation`)
	if want := "classifier unknown unknown, decode unknown bad_result, encode unknown bad_result, fine succeeded, stored retryable_failed bad_input"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// tenant creates a role without privileges.
func (w *world) tenant() string {
	role := testenv.Name("tenant")
	w.db.Do(`CREATE ROLE ` + role)
	w.t.Cleanup(func() { _, _ = w.db.Exec(`DROP ROLE ` + role) })
	return role
}

const settingsSQL = `SELECT concat_ws('|', current_user, session_user, current_setting('search_path'), current_setting('statement_timeout'),
	current_setting('lock_timeout'), current_setting('DateStyle'), current_setting('TimeZone'), current_setting('bytea_output'),
	current_setting('client_encoding'), current_setting('row_security'), current_setting('default_transaction_read_only'))`

func TestEffectOnce_WhateverACallbackSets(t *testing.T) {
	w := newWorld(t, faults())
	w.db.SetMaxOpenConns(1) // so that each check is of the connection that the callback had
	role, clean := w.tenant(), testenv.One[string](w.db, settingsSQL)
	var set atomic.Pointer[string]
	meddle := func(ctx context.Context, tx *sqlx.Tx) error {
		_, err := tx.ExecContext(ctx, *set.Load())
		return err
	}
	p := w.process(spec{OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
		return errors.Join(w.notify(ctx, tx, o), meddle(ctx, tx))
	}})
	local, err := once.DeclareLocal[int, string](p.store, once.LocalSpec[int]{Name: "book"})
	testenv.Must(t, err)
	p.run()
	others := `SET search_path = ''; SET statement_timeout = '5s'; SET lock_timeout = 1; SET DateStyle = German; SET TimeZone = 'Asia/Kathmandu';
		SET bytea_output = escape; SET client_encoding = LATIN1; SET row_security = off; SET default_transaction_read_only = on`
	for i, stmt := range []string{
		"SET LOCAL ROLE " + role, "SET ROLE " + role, "SET LOCAL SESSION AUTHORIZATION " + role, "SET SESSION AUTHORIZATION " + role,
		others, strings.ReplaceAll(others, "SET ", "SET LOCAL "),
		"SET TRANSACTION READ ONLY; SELECT pg_sleep(0.025)", // long enough that the commit would renew the row's stamp
	} {
		set.Store(&stmt)
		k := once.Key(fmt.Sprint("López-", i))
		isClean := func(after, got string) {
			t.Helper()
			if got != clean {
				t.Fatalf("%s in %s left %s, want %s", stmt, after, got, clean)
			}
		}
		for _, wantReplayed := range []bool{false, true} {
			out, replayed, err := local.Do(t.Context(), k, 1, func(ctx context.Context, tx *sqlx.Tx) (string, error) { return "é", meddle(ctx, tx) })
			if out != "é" || replayed != wantReplayed || err != nil {
				t.Fatalf("%s: local work gave %q, %v, %v", stmt, out, replayed, err)
			}
		}
		isClean("local work", testenv.One[string](w.db, settingsSQL))

		p.submit(k, pay)
		w.until(`SELECT count(*) FROM postroom.operation WHERE name = 'charge' AND key = $1 AND expires_at IS NOT NULL`, string(k))
		isClean("a worker's hook", testenv.One[string](w.db, settingsSQL))

		w.db.InTx(func(tx *sqlx.Tx) error {
			var got string
			err := errors.Join(p.Submit(t.Context(), tx, k+"w", pay), p.Confirm(t.Context(), tx, k+"w", result{Value: "x"}), tx.Get(&got, settingsSQL))
			isClean("a webhook's hook, for its caller", got)
			return err
		})
		isClean("a webhook's hook", testenv.One[string](w.db, settingsSQL))
		if n := w.db.Int(`SELECT count(*) FROM postroom.outbox`); n != 2*(i+1) {
			t.Fatalf("%s: %d messages from %d hooks", stmt, n, 2*(i+1))
		}
	}
}

func TestHandler_OperationsUnderItsOwnRole(t *testing.T) {
	w := newWorld(t, faults())
	role := w.tenant()
	reserved := w.db.Connector.Open()
	t.Cleanup(func() { _ = reserved.Close() })
	p := w.processOn(w.db, once.Config{Reserved: reserved}, spec{})
	errs := make(chan error, 1)
	in := w.consumer("orders", func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		var before, after string
		_, err := tx.ExecContext(ctx, `SET LOCAL DateStyle = German; SET LOCAL client_encoding = LATIN1; SET LOCAL ROLE `+role)
		err = errors.Join(err, tx.Get(&before, settingsSQL), p.Submit(ctx, tx, "é", pay), p.Confirm(ctx, tx, "é", result{Value: "x"}))
		_, doErr := p.Do(ctx, key, pay)
		if err = errors.Join(err, doErr, tx.Get(&after, settingsSQL)); after != before {
			err = errors.Join(err, fmt.Errorf("the handler's settings went from %s to %s", before, after))
		}
		errs <- err
		return nil
	})
	testenv.Must(t, in.Deliver(t.Context(), outbox.Message{Topic: "orders", ID: "1", Payload: []byte("{}")}))
	testenv.Must(t, testenv.Receive(t, "the handler", errs))
	w.until(`SELECT count(*) FROM postroom.operation WHERE key = 'é' AND state = 'succeeded'`)

	tx, err := w.db.Beginx()
	testenv.Must(t, err)
	defer tx.Rollback()
	tx.MustExec(`SET LOCAL ROLE ` + role)
	if err := p.Submit(t.Context(), tx, "own", pay); err == nil || !strings.Contains(err.Error(), "--for once") {
		t.Errorf("in a transaction of the caller's own: %v", err)
	}
}

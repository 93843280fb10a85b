package once_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/provider"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
)

func accepting(f ...provider.Fault) provider.Config {
	return provider.Config{Faults: provider.Script(append(f, provider.Accept)...), Delay: time.Hour}
}

func TestWebhooks_OutOfOrder(t *testing.T) {
	t.Run("before the call's own answer, and twice", func(t *testing.T) {
		w := newWorld(t, faults())
		resume := w.paused(true, spec{})
		p := w.process(spec{})
		p.confirm("ch_000001")
		w.is(paidOnce) // with the hook's message, though no worker runs
		testenv.Must(t, resume())
		p.confirm("ch_000001")
		p.run()
		w.rests(paidOnce)
	})
	t.Run("an earlier attempt's rejection during a later attempt", func(t *testing.T) {
		w := newWorld(t, faults(provider.Decline, provider.DropAfter))
		p := w.process(spec{})
		_, _ = p.Do(t.Context(), key, pay)
		w.decide(w.admin.Reopen)
		p.unresolved(once.Unknown)
		p.reject("ch_000001")
		w.is(facts{Requests: 2, Charges: 1, State: "unknown", Person: "unknown"})
		p.confirm("ch_000002")
		p.reject("ch_000001")
		w.rests(paidOnRetry)
	})
	t.Run("a rejection of the success itself", func(t *testing.T) {
		w := newWorld(t, faults(provider.DropAfter))
		p := w.process(spec{})
		p.unresolved(once.Unknown)
		p.confirm("ch_000001")
		p.reject("ch_000001")
		w.rests(facts{Requests: 1, Charges: 1, State: "succeeded", Messages: "paid", Person: "contradiction"})
	})
	t.Run("success after a rejection", func(t *testing.T) {
		w := newWorld(t, accepting())
		p := w.process(spec{})
		p.unresolved(once.Processing)
		p.reject("ch_000001")
		p.reject("ch_000001")
		w.rests(facts{Requests: 1, State: "permanent_failed", Messages: "failed"})
		p.confirm("ch_000001")
		w.rests(facts{Requests: 1, State: "permanent_failed", Messages: "failed", Person: "contradiction"})
	})
	t.Run("success after a person chose to resend", func(t *testing.T) {
		w := newWorld(t, faults(provider.DropAfter))
		p := w.process(spec{})
		p.unresolved(once.Unknown)
		w.pass(pastAllowance)
		w.decide(w.admin.Resend)
		p.confirm("ch_000001")
		p.run()
		w.rests(paidOnce)
	})
}

func TestAccepted(t *testing.T) {
	t.Run("settled by the lookup", func(t *testing.T) {
		w := newWorld(t, provider.Config{Faults: provider.Script(provider.Accept), Delay: 50 * time.Millisecond})
		p := w.process(spec{Lookup: func(ctx context.Context, r request) (result, error) {
			if c, _ := once.CallFrom(ctx); r.Reference != "ch_000001" || c != (once.Call{Operation: "charge", Key: key, Lookup: true}) {
				t.Errorf("the lookup got %+v and %+v", r, c)
			}
			return w.lookup(ctx, r)
		}})
		p.run()
		p.submit(key, pay)
		w.rests(paidOnce)
	})
	t.Run("overdue, and then settled by a webhook", func(t *testing.T) {
		w := newWorld(t, accepting())
		p := w.process(spec{DedupWindow: 24 * time.Hour})
		p.unresolved(once.Processing)
		w.pass(59 * time.Minute)
		p.unresolved(once.Processing)
		w.pass(2 * time.Minute)
		p.run()
		w.rests(facts{Requests: 1, State: "unknown", Person: "unknown"})
		p.confirm("ch_000001")
		w.rests(facts{Requests: 1, State: "succeeded", Messages: "paid"})
	})
	t.Run("not failed by an earlier attempt's rejection", func(t *testing.T) {
		w := newWorld(t, accepting(provider.Decline))
		p := w.process(spec{Lookup: func(context.Context, request) (result, error) {
			return result{Reference: "ch_000001"}, once.Rejected(errors.New("card declined"))
		}})
		_, _ = p.Do(t.Context(), key, pay)
		w.decide(w.admin.Reopen)
		p.unresolved(once.Processing)
		w.pass(pastAllowance)
		p.run()
		w.until(`SELECT count(*) FROM postroom.operation_event WHERE actor = 'lookup'`)
		w.is(facts{Requests: 2, State: "processing"})
	})
	t.Run("never resent on a lookup's word", func(t *testing.T) {
		w := newWorld(t, accepting())
		p := w.process(spec{Lookup: func(context.Context, request) (result, error) { return result{}, once.ErrNotFound }})
		p.unresolved(once.Processing)
		w.pass(2 * time.Hour)
		p.run()
		w.untilNoted("not_found")
		w.pass(time.Hour)
		w.becomes(facts{Requests: 1, State: "unknown", Person: "unknown"})
	})
}

func TestEffectOnce_HookCommitsWithTheResult(t *testing.T) {
	w, g := newWorld(t, faults()), newGate(t)
	p := w.process(spec{OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
		if _, inCall := once.CallFrom(ctx); o.Input != pay || o.Result.Value != "receipt ch_000001" || inCall {
			t.Errorf("the hook got %+v, in a call: %v", o, inCall)
		}
		defer g.hold()
		return w.notify(ctx, tx, o)
	}})
	p.run()
	p.submit(key, pay)
	g.await()
	w.is(facts{Requests: 1, Charges: 1, State: "processing"})
	g.release()
	w.rests(paidOnce)
}

// A renewal that waited for the hook's lock would keep one of the few reserved connections.
func TestLease_IsNotRenewedDuringTheHook(t *testing.T) {
	w := newWorld(t, faults())
	var blocked atomic.Bool
	p := w.processOn(w.db, once.Config{Lease: 1500 * time.Millisecond}, spec{
		OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
			// The slow part outlasts a renewal that had begun before.
			_, err := tx.ExecContext(ctx, `SELECT pg_sleep(2.1)`)
			for i := 0; err == nil && i < 20; i++ {
				var waiting bool
				err = tx.GetContext(ctx, &waiting, `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted
					AND transactionid = xid(pg_current_xact_id())) FROM pg_sleep(0.02)`)
				blocked.CompareAndSwap(false, waiting)
			}
			return errors.Join(err, w.notify(ctx, tx, o))
		},
	})
	p.submit(key, pay)
	p.run()
	w.rests(paidOnce)
	if blocked.Load() {
		t.Error("a renewal waited for the hook")
	}
}

func TestEffectOnce_FailingHookLosesNoResult(t *testing.T) {
	w := newWorld(t, faults())
	var (
		runs  atomic.Int32
		fixed atomic.Bool
	)
	p := w.process(spec{OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
		if err := w.notify(ctx, tx, o); err != nil || fixed.Load() {
			return err
		}
		if runs.Add(1)%2 == 0 {
			panic("boom")
		}
		return errors.New("boom")
	}})
	p.run()
	p.submit(key, pay)
	w.rests(facts{Requests: 1, Charges: 1, State: "succeeded", Person: "hook_failed"})
	w.refused(w.admin.Erase, "yet to hear")
	fixed.Store(true)
	w.decide(w.resolve(oncestore.Resolution{Succeeded: true}))
	w.rests(paidOnce)
	if res := p.done(); res.Value != "receipt ch_000001" {
		t.Errorf("got %+v", res)
	}
}

func TestOutage_CostsAHookNoRuns(t *testing.T) {
	w := newWorld(t, faults())
	var runs atomic.Int32
	p := w.process(spec{EscalateAfter: time.Hour, OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
		if runs.Add(1) <= 15 {
			return outbox.ErrUnavailable
		}
		return w.notify(ctx, tx, o)
	}})
	p.run()
	p.submit(key, pay)
	w.rests(paidOnce)
}

func TestNoSilence_FailureThatNobodyHears(t *testing.T) {
	w := newWorld(t, faults(provider.Unauthorized))
	store := w.process(spec{}).store
	op, err := once.Declare(store, spec{Name: "hookless", Owner: "payments", Call: w.call})
	testenv.Must(t, err)
	w.db.InTx(func(tx *sqlx.Tx) error { return op.Submit(t.Context(), tx, key, pay) })
	testenv.Go(t, store.Run)
	w.rests(facts{Requests: 1, State: "permanent_failed", Person: "failed"})
	_, _ = op.Do(t.Context(), key, pay)
	w.rests(facts{Requests: 1, State: "permanent_failed"})
}

func TestNoSilence_UnstorableResultIsNotSentAgain(t *testing.T) {
	w := newWorld(t, faults())
	store := w.process(spec{}).store
	op, err := once.Declare(store, once.Spec[payment, float64]{
		Name: "nan", Owner: "payments", DedupWindow: time.Hour,
		Call: func(ctx context.Context, r request) (once.Result[float64], error) {
			_, err := w.call(ctx, r)
			return once.Result[float64]{Value: math.NaN()}, err
		},
	})
	testenv.Must(t, err)
	testenv.Go(t, store.Run)
	_, _ = op.Do(t.Context(), key, pay)
	w.rests(facts{Requests: 1, Charges: 1, State: "unknown", Person: "bad_result"})
}

func TestNoSilence_MistypedResultCanBeCorrected(t *testing.T) {
	w := newWorld(t, faults(provider.DropAfter))
	p := w.process(spec{})
	p.run()
	p.submit(key, pay)
	w.rests(chargedInDoubt)
	w.decide(w.resolve(oncestore.Resolution{Succeeded: true, Result: []byte(`17`)}))
	w.rests(facts{Requests: 1, Charges: 1, State: "succeeded", Person: "bad_result"})
	w.decide(w.resolve(oncestore.Resolution{Succeeded: true, Result: []byte(`"17"`)}))
	w.rests(paidOnce)
}

func TestNoSilence_StoredInputNoLongerFits(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	p.submit(key, pay)
	w.db.Do(`UPDATE postroom.operation SET input = '{"cents": "five"}'`)
	p.run()
	w.rests(facts{State: "retryable_failed", Person: "bad_input"})
}

func TestOperator_CannotActOnAbsenceTooEarly(t *testing.T) {
	w := newWorld(t, faults(provider.DropBefore, provider.DropBefore))
	p := w.process(spec{})
	p.run()
	p.submit(key, pay)
	w.rests(facts{Requests: 1, State: "unknown", Person: "unknown"})
	w.db.Do(`UPDATE postroom.operation SET alerted_at = now()`)
	w.refused(w.admin.Resend, "in flight")
	w.refused(w.resolve(oncestore.Resolution{}), "in flight")
	w.refused(w.admin.Reopen, "allows [resolve resend]")
	w.refused(w.admin.Erase, "resolve it first")

	w.pass(pastAllowance)
	click := func(ctx context.Context, tx oncestore.Tx, d oncestore.Decision) error {
		d.Attempts = new(1)
		return w.admin.Resend(ctx, tx, d)
	}
	w.decide(click)
	w.rests(facts{Requests: 2, State: "unknown", Person: "unknown"})
	if w.db.Int(`SELECT count(alerted_at) FROM postroom.operation`) != 0 {
		t.Error("it needs a person anew, and would not be alerted")
	}
	w.pass(pastAllowance)
	w.refused(click, "look again")
	if err := w.try(w.resolve(oncestore.Resolution{Succeeded: true, Result: []byte("{")})); err == nil {
		t.Error("a result that is not JSON was taken")
	}
}

func TestErase_KeepsDeduplication(t *testing.T) {
	w := newWorld(t, faults(provider.Unavailable))
	p := w.process(spec{Wait: testenv.Patience})
	p.run()
	p.done()
	_, _ = p.Do(t.Context(), key, payment{"1", 900})
	want := facts{Requests: 2, Charges: 1, State: "succeeded", Messages: "paid", Person: "conflict"}
	w.rests(want)
	w.decide(w.admin.Erase)
	w.decide(w.admin.Erase)
	p.reject("ch_000009") // content that comes later is not kept either
	left := testenv.One[string](w.db, `SELECT concat(
		(SELECT string_agg(concat(input, result, response), '') FROM postroom.operation),
		(SELECT string_agg(concat(result, response), '') FROM postroom.operation_event),
		(SELECT string_agg(concat(input), '') FROM postroom.operation_conflict))`)
	if _, err := p.Do(t.Context(), key, pay); !errors.Is(err, once.ErrErased) || left != "" || strings.Count(strings.Join(w.history(), ","), "erased") != 1 {
		t.Errorf("Do gave %v; left: %q; history: %v", err, left, w.history())
	}
	w.rests(want)
}

func TestRollingDeploy_ReplicaWithoutTheHookDoesNotSkipIt(t *testing.T) {
	start := func(t *testing.T) (w *world, newer *process) {
		w = newWorld(t, faults())
		older, err := once.New(w.db.DB, once.Config{Schema: w.db.Schema, PollInterval: 20 * time.Millisecond, Logger: testenv.Logger(t)})
		testenv.Must(t, err)
		_, err = once.Declare(older, spec{Name: "charge", Owner: "payments", Call: w.call})
		testenv.Must(t, err)
		testenv.Go(t, older.Run)
		newer = w.process(spec{})
		newer.submit(key, pay)
		w.becomes(facts{Requests: 1, Charges: 1, State: "succeeded"})
		return w, newer
	}
	t.Run("a newer replica runs it", func(t *testing.T) {
		w, newer := start(t)
		newer.run()
		w.rests(paidOnce)
	})
	t.Run("or a person is told", func(t *testing.T) {
		w, _ := start(t)
		w.pass(time.Hour)
		w.rests(facts{Requests: 1, Charges: 1, State: "succeeded", Person: "hook_failed"})
		w.decide(w.admin.Dismiss)
		w.rests(facts{Requests: 1, Charges: 1, State: "succeeded"})
	})
}

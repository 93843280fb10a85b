package once_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/provider"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

var paidOnce = facts{Requests: 1, Charges: 1, State: "succeeded", Messages: "paid"}

func TestOneKey_SimultaneousCallersAndWorkers(t *testing.T) {
	w := newWorld(t, faults())
	var wg sync.WaitGroup
	for range 2 {
		p := w.process(spec{Wait: testenv.Patience})
		p.run()
		for range 6 {
			wg.Go(func() {
				if res, err := p.Do(t.Context(), key, pay); err != nil || res.Value != "receipt ch_000001" {
					t.Errorf("got %+v, %v", res, err)
				}
			})
		}
		p.submit(key, pay)
	}
	wg.Wait()
	w.rests(paidOnce)
}

func TestOneKey_SecondCallerIsToldInProgress(t *testing.T) {
	w := newWorld(t, faults())
	resume := w.paused(false, spec{})
	p := w.process(spec{})
	if e := p.unresolved(once.Processing); !errors.Is(&e, once.ErrInProgress) {
		t.Errorf("%v is not ErrInProgress", e)
	}
	w.is(facts{State: "processing"}) // the claim is committed, and nothing is sent
	testenv.Must(t, resume())
	p.run()
	w.rests(paidOnce)
}

func TestOneKey_RepeatAfterCompletionReplays(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	p.run()
	first := p.done()
	p.submit(key, pay)
	if again := w.process(spec{}).done(); again != first || first != (result{"receipt ch_000001", "ch_000001", "201 Created"}) {
		t.Errorf("got %+v, then %+v", first, again)
	}
	w.rests(paidOnce)
	w.historyIs("received caller submitted", "processing worker", "succeeded worker")
}

func TestOneKey_PermanentFailureReplays(t *testing.T) {
	w := newWorld(t, faults(provider.Decline))
	p := w.process(spec{})
	for range 2 {
		_, err := p.Do(t.Context(), key, pay)
		failed, ok := errors.AsType[*once.FailedError](err)
		if !ok || !strings.Contains(failed.Reason, "card declined") || failed.Reference != "ch_000001" || retry.Classify(err).Class != retry.ClassPermanent {
			t.Fatalf("got %v", err)
		}
	}
	p.run()
	w.rests(facts{Requests: 1, State: "permanent_failed", Messages: "failed"})
}

func TestOneKey_AnotherInputGoesToAPerson(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	p.run()
	p.done()
	other := payment{"1", 900}
	submitOther := func() error {
		tx := w.db.MustBegin()
		defer tx.Rollback()
		return p.Submit(t.Context(), tx, key, other)
	}
	if err := submitOther(); !errors.Is(err, once.ErrConflict) {
		t.Fatalf("Submit gave %v", err)
	}
	listed := facts{Requests: 1, Charges: 1, State: "succeeded", Messages: "paid", Person: "conflict"}
	w.rests(listed) // although the caller rolled back
	if _, err := p.Do(t.Context(), key, other); !errors.Is(err, once.ErrConflict) || retry.Classify(err).Class != retry.ClassNeedsPerson {
		t.Fatalf("Do gave %v", err)
	}
	w.is(listed)
	sides := testenv.One[string](w.db, `SELECT convert_from(o.input || c.input, 'UTF8') FROM postroom.operation o, postroom.operation_conflict c`)
	if sides != `{"order_id":"1","cents":500}{"order_id":"1","cents":900}` {
		t.Errorf("the two sides are %s", sides)
	}

	decide := func(run bool) action {
		id := w.db.Int(`SELECT max(id) FROM postroom.operation_conflict`)
		return func(ctx context.Context, tx oncestore.Tx, d oncestore.Decision) error {
			_, err := w.admin.DecideConflict(ctx, tx, int64(id), run, d.Who)
			return err
		}
	}
	w.decide(decide(true))
	w.refused(decide(true), "has been decided")
	both := facts{Requests: 2, Charges: 2, State: "succeeded succeeded", Messages: "paid paid"}
	w.rests(both)
	if res, err := p.Do(t.Context(), key, other); err != nil || res.Reference != "ch_000002" {
		t.Errorf("after the decision Do gave %+v, %v", res, err)
	}
	testenv.Must(t, submitOther())

	other.Cents++
	_ = submitOther()
	w.decide(decide(false))
	if err := submitOther(); !errors.Is(err, once.ErrConflict) {
		t.Errorf("a refused input gave %v", err)
	}
	w.is(both)
}

func TestOneKey_ConflictsAreBounded(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	p.done()
	for cents := range int64(12) {
		if _, err := p.Do(t.Context(), key, payment{"1", cents}); !errors.Is(err, once.ErrConflict) {
			t.Fatalf("got %v", err)
		}
	}
	if n := w.db.Int(`SELECT count(*) FROM postroom.operation_conflict`); n != 10 {
		t.Errorf("%d conflicts are stored", n)
	}
}

func TestOneKey_FingerprintDecidesWhatIsTheSame(t *testing.T) {
	w := newWorld(t, faults(provider.Unavailable))
	var sent []int64
	p := w.process(spec{
		Wait:        testenv.Patience,
		Fingerprint: func(p payment) []byte { return []byte(p.OrderID) },
		Call: func(ctx context.Context, r request) (result, error) {
			sent = append(sent, r.Input.Cents)
			return w.call(ctx, r)
		},
	})
	p.submit(key, payment{"1", 7})
	p.done()
	if fmt.Sprint(sent) != "[7 7]" {
		t.Errorf("the attempts sent %v; want the stored input each time", sent)
	}
}

func TestKeys_TwoBusinessVersionsBothTakeEffect(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	p.run()
	for _, version := range []string{"1", "2", "1", "2"} {
		p.submit(once.NewKey("order", "1").Step("charge", version), pay)
	}
	w.rests(facts{Requests: 2, Charges: 2, State: "succeeded succeeded", Messages: "paid paid"})
}

func TestKeys_MissingOrWrong(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	p.run()
	w.db.InTx(func(tx *sqlx.Tx) error {
		for _, k := range []once.Key{"", " ", once.NewKey("order", "").Step("charge"), "a\x00b", "a\nb", "\xff", once.Key(strings.Repeat("k", 256))} {
			_, doErr := p.Do(t.Context(), k, pay)
			_, statusErr := p.Status(t.Context(), k)
			for _, err := range []error{doErr, statusErr, p.Submit(t.Context(), tx, k, pay), p.Confirm(t.Context(), tx, k, result{})} {
				if !errors.Is(err, once.ErrInvalidKey) || retry.Classify(err).Class != retry.ClassPermanent {
					t.Errorf("key %q gave %v", k, err)
				}
			}
		}
		if err := p.Confirm(t.Context(), tx, "never:used", result{}); !errors.Is(err, once.ErrNoRecord) {
			t.Errorf("a webhook for a strange key gave %v", err)
		}
		return nil
	})
	w.rests(facts{})
}

func TestRetention_ExpiredKeyRunsAnew(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{Retention: 24 * time.Hour})
	p.run()
	p.done()
	w.rests(paidOnce)
	w.pass(23 * time.Hour)
	p.done()
	w.is(paidOnce)
	w.pass(2 * time.Hour)
	w.rests(facts{Requests: 1, Charges: 1, Messages: "paid"})
	if _, err := p.Status(t.Context(), key); !errors.Is(err, once.ErrNoRecord) || len(w.history()) > 0 {
		t.Fatalf("after the purge Status gave %v, and the history is %v", err, w.history())
	}
	p.done() // nothing says how old this caller's task is
	w.rests(facts{Requests: 2, Charges: 2, State: "succeeded", Messages: "paid paid"})
}

func TestNoSilentExpiry_OldTaskIsReplayed(t *testing.T) {
	for name, retention := range map[string]time.Duration{"same retention": 24 * time.Hour, "retention lengthened since": 999 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, faults())
			p := w.process(spec{Retention: 24 * time.Hour})
			stop, created := p.run(), time.Now()
			_, err := p.Do(once.WithTask(t.Context(), once.Task{Source: "job-7", Created: created}), key, pay)
			testenv.Must(t, err)
			w.rests(paidOnce)
			w.pass(25 * time.Hour)
			w.rests(facts{Requests: 1, Charges: 1, Messages: "paid"})
			stop()
			if retention == 24*time.Hour {
				w.db.Do(`DELETE FROM postroom.operation_purged`) // the task's age alone must do
			}

			forgetful := func(context.Context, request) (result, error) { return result{}, once.ErrNotFound }
			p = w.process(spec{Retention: retention, Lookup: forgetful, DedupWindow: time.Hour})
			p.run()
			_, err = p.Do(once.WithTask(t.Context(), once.Task{Source: "job-7", Created: created.Add(-25 * time.Hour)}), key, pay)
			if e, ok := errors.AsType[*once.UnresolvedError](err); !ok || !e.NeedsPerson {
				t.Fatalf("got %v", err)
			}
			w.rests(facts{Requests: 1, Charges: 1, State: "unknown", Messages: "paid", Person: "too_old"})
		})
	}
}

func TestRetention_PurgeTakesOnlyWhatIsDone(t *testing.T) {
	w := newWorld(t, provider.Config{Faults: func(k string, _ int) provider.Fault {
		return map[string]provider.Fault{"a-unknown": provider.DropAfter, "b-limit": provider.Unavailable}[k]
	}})
	p := w.process(spec{Retry: retry.Policy{MaxAttempts: 1}})
	for _, k := range []once.Key{"a-unknown", "b-limit", "c-conflict", "d-done"} {
		_, _ = p.Do(t.Context(), k, pay)
	}
	_, _ = p.Do(t.Context(), "c-conflict", payment{})
	p.run()
	w.until(`SELECT (count(*) = 2)::int FROM postroom.operation WHERE expires_at IS NOT NULL`)
	w.pass(1000 * 24 * time.Hour)
	w.until(`SELECT count(*) FROM postroom.operation_purged`)
	if got := w.facts().State; got != "unknown retryable_failed succeeded" {
		t.Errorf("what is left: %s", got)
	}
}

func TestAtomic_SubmitFollowsItsTransaction(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	p.run()
	tx := w.db.MustBegin()
	defer tx.Rollback()
	testenv.Must(t, p.Submit(t.Context(), tx, key, pay))
	if err := p.Submit(t.Context(), tx, key, payment{}); !errors.Is(err, once.ErrConflict) {
		t.Errorf("another input in the same transaction gave %v", err)
	}
	p.unresolved(once.Processing) // it does not wait for ever on the open transaction
	testenv.Must(t, tx.Rollback())
	w.rests(facts{})
	p.submit(key, pay)
	w.rests(paidOnce)
}

package once_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

func TestReject_BeforeTheCall(t *testing.T) {
	t.Run("never attempted", func(t *testing.T) {
		w := newWorld(t, faults())
		p := w.process(spec{})
		p.submit(key, pay)
		p.reject("ch_000001")
		p.run()
		w.rests(facts{State: "permanent_failed", Messages: "failed"})
	})
	t.Run("waiting for a resend", func(t *testing.T) {
		w := newWorld(t, faults(provider.DropBefore))
		p := w.process(spec{})
		p.unresolved(once.Unknown)
		w.pass(pastAllowance)
		w.decide(w.admin.Resend)
		p.reject("ch_000001")
		p.run()
		w.rests(facts{Requests: 1, State: "permanent_failed", Messages: "failed"})
	})
	t.Run("a repeat does not undo a reopening", func(t *testing.T) {
		w := newWorld(t, faults(provider.Decline))
		p := w.process(spec{})
		_, _ = p.Do(t.Context(), key, pay)
		w.decide(w.admin.Reopen)
		p.reject("ch_000001")
		p.run()
		w.rests(paidOnRetry)
	})
}

func TestReject_DoesNotOvertakeARunningCall(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	resume := w.paused(false, spec{})
	w.db.InTx(func(tx *sqlx.Tx) error {
		if err := p.Reject(t.Context(), tx, key, "ch_000001", "card declined"); !errors.Is(err, once.ErrInProgress) {
			t.Errorf("during the call: %v", err)
		}
		return nil
	})
	_ = resume()
	p.run()
	w.rests(paidOnce)
}

func TestReject_RacesWithTheLease(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	reject := func(k once.Key) (err error) {
		w.db.InTx(func(tx *sqlx.Tx) error {
			err = p.Reject(t.Context(), tx, k, "", "called off")
			return nil
		})
		return err
	}
	resume := w.paused(false, spec{})
	if err := reject(key); !errors.Is(err, once.ErrInProgress) {
		t.Fatalf("during the call: %v", err)
	}
	testenv.Must(t, resume())

	const keys = 30
	for i := range keys {
		p.submit(once.Key(fmt.Sprint(i)), pay)
	}
	p.run()
	for i := range keys {
		if err := reject(once.Key(fmt.Sprint(i))); err != nil && !errors.Is(err, once.ErrInProgress) {
			t.Fatal(err)
		}
	}
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation WHERE next_at IS NOT NULL`)
	requests := w.provider.Requests()
	for _, k := range testenv.All[string](w.db, `SELECT key FROM postroom.operation WHERE state <> 'succeeded'`) {
		if requests[k] > 0 {
			t.Errorf("key %s was rejected, and called", k)
		}
	}
}

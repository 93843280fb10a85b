package once_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func (p *process) cancel(ctx context.Context, k once.Key) (cancelled bool) {
	p.w.t.Helper()
	p.w.db.InTx(func(tx *sqlx.Tx) (err error) {
		cancelled, err = p.Cancel(ctx, tx, k)
		return err
	})
	return cancelled
}

func TestCancel_BeforeTheCall(t *testing.T) {
	for _, order := range []string{"after Submit", "before Submit", "before Do"} {
		t.Run(order, func(t *testing.T) {
			w := newWorld(t, faults())
			p := w.process(spec{OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
				if !errors.Is(o.Err, once.ErrCancelled) || o.Input != pay {
					t.Errorf("the hook got %+v", o)
				}
				return w.notify(ctx, tx, o)
			}})
			if order == "after Submit" {
				p.submit(key, pay)
			}
			for range 2 {
				if !p.cancel(t.Context(), key) {
					t.Fatal("it was not cancelled")
				}
			}
			if order == "before Submit" {
				p.submit(key, pay)
			}
			if _, err := p.Do(t.Context(), key, pay); !errors.Is(err, once.ErrCancelled) {
				t.Fatalf("Do gave %v", err)
			}
			p.run()
			w.rests(facts{State: "permanent_failed", Messages: "failed"})
			p.submit(key, pay)
			w.refused(w.admin.Reopen, "allows []")
			if _, err := w.db.Exec(w.db.SQL(`UPDATE postroom.operation SET state = 'received', expires_at = NULL`)); err == nil {
				t.Error("an older build could reopen it")
			}
			w.rests(facts{State: "permanent_failed", Messages: "failed"})
		})
	}
}

func TestCancel_IsFalseIfACallMayHaveBeenMade(t *testing.T) {
	w := newWorld(t, faults())
	resume := w.paused(false, spec{})
	p := w.process(spec{Call: func(context.Context, request) (result, error) { return result{}, retry.Retryable(errors.New("busy")) }})
	_, _ = p.Do(t.Context(), "tried", pay)
	old := once.WithTask(t.Context(), once.Task{Source: "job", Created: time.Now().AddDate(-1, 0, 0)})
	if p.cancel(t.Context(), key) || p.cancel(t.Context(), "tried") || p.cancel(old, "purged") {
		t.Fatal("it was cancelled")
	}
	testenv.Must(t, resume())
	if p.cancel(t.Context(), key) {
		t.Fatal("a success was cancelled")
	}
	w.is(facts{Requests: 1, Charges: 1, State: "succeeded retryable_failed"})
}

func TestCancel_WakesAWaitingMessage(t *testing.T) {
	w := newWorld(t, faults())
	reserved := w.db.Connector.Open()
	t.Cleanup(func() { _ = reserved.Close() })
	p := w.processOn(w.db, once.Config{Reserved: reserved}, spec{Deadline: func(payment) time.Time { return time.Unix(1, 0) }})
	in := w.consumer("orders", func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		if _, err := p.Do(ctx, key, pay); !errors.Is(err, once.ErrCancelled) {
			return err
		}
		return w.box.Enqueue(ctx, tx, outbox.Message{Topic: "released"})
	})
	testenv.Must(t, in.Deliver(t.Context(), outbox.Message{Topic: "orders", ID: "m", Payload: []byte("{}")}))
	w.becomes(facts{State: "retryable_failed", Person: "limit"})
	w.until(`SELECT count(*) FROM postroom.parked WHERE state = 'waiting'`)
	if !p.cancel(t.Context(), key) {
		t.Fatal("it was not cancelled")
	}
	w.becomes(facts{State: "permanent_failed", Messages: "released"})
}

func TestCancel_RacesWithSubmitDoAndWorkers(t *testing.T) {
	w := newWorld(t, faults())
	var called, cancelled sync.Map
	p := w.process(spec{Call: func(_ context.Context, r request) (result, error) {
		called.Store(r.Key, true)
		return result{}, nil
	}})
	p.run()
	const keys = 40
	for i := range keys {
		k := once.Key(fmt.Sprint("order:", i))
		var race sync.WaitGroup
		racers := []func(){
			func() { p.submit(k, pay) },
			func() { _, _ = p.Do(t.Context(), k, pay) },
			func() { cancelled.Store(k, p.cancel(t.Context(), k)) },
		}
		for j := range racers {
			race.Go(racers[(i+j)%len(racers)])
		}
		race.Wait()
	}
	w.until(`SELECT (count(*) = $1)::int FROM postroom.outbox`, keys)
	for k, yes := range cancelled.Range {
		if _, was := called.Load(k); was == yes {
			t.Errorf("%s: called %v, cancelled %v", k, was, yes)
		}
	}
}

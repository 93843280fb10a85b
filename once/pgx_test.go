package once_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/pgxonce"
	"github.com/postroom/postroom/retry"
)

func TestPgx_CancelALossAndAHookThatIsLeftBehind(t *testing.T) {
	w := newWorld(t, faults())
	pool, err := pgxpool.New(t.Context(), w.db.URL)
	testenv.Must(t, err)
	t.Cleanup(pool.Close)
	store, err := pgxonce.New(pool, once.Config{Schema: w.db.Schema, PollInterval: 20 * time.Millisecond, Logger: testenv.Logger(t), Lease: time.Second})
	testenv.Must(t, err)
	var slept atomic.Bool
	s := spec{Name: "charge", Call: w.call, Lookup: w.lookup, Timeout: time.Second, Retry: retry.Policy{BaseWait: time.Millisecond}}
	charge, err := pgxonce.Declare(store, s, func(ctx context.Context, tx pgx.Tx, o once.Outcome[payment, string]) error {
		if errors.Is(o.Err, once.ErrCancelled) && !slept.Swap(true) {
			_, err := tx.Exec(context.WithoutCancel(ctx), `SELECT pg_sleep(600)`)
			return err
		}
		return nil
	})
	testenv.Must(t, err)
	testenv.Must(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		if cancelled, err := charge.Cancel(t.Context(), tx, "called off"); !cancelled {
			t.Errorf("Cancel gave false, %v", err)
		}
		return errors.Join(charge.Submit(t.Context(), tx, "called off", pay), charge.Submit(t.Context(), tx, key, pay))
	}))
	w.chargeUnrecorded(key)
	w.lose()
	testenv.Go(t, store.Run)
	w.rests(facts{Requests: 1, Charges: 1, State: "permanent_failed succeeded"})
}

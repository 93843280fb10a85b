package once_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

// Workers share transactions. Neither a row that cannot be saved nor a commit without an answer may harm the others.
func TestNoBlindRetry_WorkersThatShareTransactions(t *testing.T) {
	const total, workers = 120, 4
	w := newWorld(t, faults())
	db, proxy := w.db.Proxied()
	store, err := once.NewOn(db.Pool(), db.Pool(), once.Config{Schema: db.Schema, Logger: testenv.Logger(t), PollInterval: 20 * time.Millisecond})
	testenv.Must(t, err)
	var (
		mu    sync.Mutex
		calls = map[once.Key]int{}
	)
	op, err := once.Declare(store, once.Spec[int, int]{
		Name: "double", Workers: workers, Deadline: func(int) time.Time { return time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC) },
		Call: func(_ context.Context, r once.Request[int]) (once.Result[int], error) {
			mu.Lock()
			defer mu.Unlock()
			calls[r.Key]++
			var leased int
			if err := w.db.Get(&leased, w.db.SQL(`SELECT count(*) FROM postroom.operation WHERE state = 'processing'`)); err != nil || leased > workers {
				t.Errorf("a crash would leave %d calls of %d workers in doubt; the error is %v", leased, workers, err)
			}
			return once.Result[int]{Value: 2 * r.Input}, nil
		},
	})
	testenv.Must(t, err)
	w.db.InTx(func(tx *sqlx.Tx) error {
		for n := range total {
			testenv.Must(t, op.Submit(t.Context(), tx, once.NewKey(fmt.Sprint(n), `é'"\{,}%d`), n))
		}
		return nil
	})
	w.db.Do(`ALTER TABLE postroom.operation ADD CONSTRAINT refused CHECK (input <> '7' OR state <> 'succeeded')`)
	cutCommit(proxy, 3, netfault.ResetAfter)
	testenv.Go(t, store.Run)

	const right = `SELECT (count(*) = $1)::int FROM postroom.operation
		WHERE state = 'succeeded' AND attempts = 1 AND extract(year FROM deadline AT TIME ZONE 'UTC') = 9000
			AND convert_from(result, 'UTF8')::int = 2 * convert_from(input, 'UTF8')::int`
	w.until(right, total-1)
	w.db.Do(`ALTER TABLE postroom.operation DROP CONSTRAINT refused`)
	w.until(right, total)
	mu.Lock()
	defer mu.Unlock()
	for key, n := range calls {
		if n != 1 {
			t.Errorf("%q was called %d times", key, n)
		}
	}
	if n := w.db.Int(`SELECT count(DISTINCT key) FROM postroom.operation_event WHERE to_state = 'succeeded'`); n != total {
		t.Errorf("%d operations have their success in the history, want %d", n, total)
	}
}

package budgetstore_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/budget"
	budgetstore "github.com/postroom/postroom/internal/store/budget"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// patient keeps a busy machine from looking like a database outage.
type patient struct {
	budget.Ledger
	visits *atomic.Int64
}

func (p patient) Settle(ctx context.Context, cfg budget.Config, earned float64, want int) (int, float64, error) {
	p.visits.Add(1)
	return p.Ledger.Settle(context.WithoutCancel(ctx), cfg, earned, want)
}

func TestBudget_RetryStormOnFiveReplicasStaysWithinIt(t *testing.T) {
	const workers, replicas, burst, ratio = 5000, 5, 200, 0.02
	db := testenv.DB(t)
	var load, visits atomic.Int64
	var wg, failTogether sync.WaitGroup
	failTogether.Add(workers)
	for range replicas {
		shared, err := budget.New(budget.Config{Name: "payments", Burst: burst, Ratio: ratio, PerSecond: 1e-6},
			patient{budgetstore.New(pgtx.FromSQL(db), db.Name, testenv.Logger(t)), &visits})
		testenv.Must(t, err)
		policy := retry.Policy{MaxAttempts: 4, MaxElapsed: testenv.Patience, Budget: (*retry.Budget)(shared)}
		for range workers / replicas {
			arrive := sync.OnceFunc(failTogether.Done)
			wg.Go(func() {
				_ = retry.Do(testenv.Context(t), retry.Config{Policy: policy}, func(context.Context) error {
					load.Add(1)
					arrive()
					failTogether.Wait()
					return &retry.HTTPError{Status: 429}
				})
			})
		}
	}
	wg.Wait()
	// Five budgets that were not shared would allow five bursts.
	if retries := load.Load() - workers; retries < burst || retries > burst+ratio*workers {
		t.Errorf("%d retries, want %d to %v", retries, burst, burst+ratio*workers)
	}
	if visits.Load() > workers/5 {
		t.Errorf("the storm moved to the database: %d transactions", visits.Load())
	}
}

func TestSettle(t *testing.T) {
	db := testenv.DB(t)
	store := budgetstore.New(pgtx.FromSQL(db), db.Name, testenv.Logger(t))
	for _, step := range []struct {
		what, name, shift string
		earned            float64
		want, taken       int
	}{
		{"opens full", "a", "0", 5, 4, 4},
		{"gives what is left", "a", "0", 0, 9, 6},
		{"is empty", "a", "0", 0, 1, 0},
		{"earns by first attempts", "a", "0", 2.1, 9, 2},
		{"earns by time", "a", "-3000 seconds", 0, 9, 3},
		{"earns up to the burst", "a", "-1 year", 0, 99, 10},
		{"owes nothing after the clock went back", "a", "1 year", 1, 9, 1},
		{"earns on from there", "a", "-1000 seconds", 0, 9, 1},
		{"keeps names apart", "b", "0", 0, 99, 10},
	} {
		db.Do(`UPDATE postroom.budget SET settled_at = settled_at + $1::interval`, step.shift)
		taken, balance, err := store.Settle(t.Context(), budget.Config{Name: step.name, Burst: 10, PerSecond: 0.001}, step.earned, step.want)
		if err != nil || taken != step.taken || balance < 0 {
			t.Errorf("%s: took %d, leaving %v, %v; want %d", step.what, taken, balance, err, step.taken)
		}
	}
}

func TestNoSilence_BudgetThatCannotBeShared(t *testing.T) {
	db := testenv.DB(t)
	var log strings.Builder
	cfg := retry.BudgetConfig{Name: "payments", Burst: 3, PerSecond: 1e-6}
	retries := func() (n int) {
		budget, err := pgio.NewBudget(db.DB, cfg, pgio.SharingConfig{Schema: db.Schema, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		testenv.Must(t, err)
		for range 10 {
			if _, ok := budget.Withdraw(testenv.Context(t)); ok {
				n++
			}
		}
		return n
	}
	if first, second := retries(), retries(); first != 3 || second != 0 || log.Len() != 0 {
		t.Errorf("two replicas got %d and %d retries, and logged %q", first, second, &log)
	}
	db.Do(`ALTER TABLE postroom.budget RENAME TO gone`)
	if got := retries(); got != 3 || strings.Count(log.String(), "cannot be shared") != 1 {
		t.Errorf("alone it got %d retries, and logged %q", got, &log)
	}
}

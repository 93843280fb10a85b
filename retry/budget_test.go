package retry_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/run/budget"
	"github.com/postroom/postroom/retry"
)

func newBudget(t *testing.T, cfg retry.BudgetConfig) *retry.Budget {
	t.Helper()
	cfg.Name = "payments"
	b, err := retry.NewBudget(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func drain(ctx context.Context, b *retry.Budget) (retries int, wait time.Duration) {
	for ; ; retries++ {
		if wait, ok := b.Withdraw(ctx); !ok {
			return retries, wait
		}
	}
}

func TestBudget_RetryStormStaysWithinIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers = 5000
		storm := func(b *retry.Budget) (load int64, took time.Duration) {
			var calls atomic.Int64
			var wg sync.WaitGroup
			began := time.Now()
			for range workers {
				wg.Go(func() {
					_ = retry.Do(t.Context(), retry.Config{Policy: retry.Policy{MaxAttempts: 4, Budget: b}}, func(context.Context) error {
						calls.Add(1)
						return &retry.HTTPError{Status: 429}
					})
				})
			}
			wg.Wait()
			return calls.Load(), time.Since(began)
		}
		if load, _ := storm(nil); load != 4*workers {
			t.Fatalf("without a budget the load is %d", load)
		}
		load, took := storm(newBudget(t, retry.BudgetConfig{}))
		if limit := workers + 100 + workers/10 + int64(10*took.Seconds()); load > limit || load < workers+100 {
			t.Errorf("the load is %d in %v, want %d to %d", load, took, workers+100, limit)
		}
	})
}

func TestBudget_EarnsByFirstAttemptsAndByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(t, retry.BudgetConfig{Burst: 5, PerSecond: 2})
		expect := func(what string, want int) {
			t.Helper()
			if balance, burst := b.Remaining(); math.Abs(balance-float64(want)) > 1e-6 || burst != 5 {
				t.Errorf("%s: %v of %v remain, want %d of 5", what, balance, burst, want)
			}
			if got, wait := drain(t.Context(), b); got != want || wait.Round(time.Millisecond) != 500*time.Millisecond {
				t.Errorf("%s: %d retries and then a wait of %v, want %d and 500ms", what, got, wait, want)
			}
		}
		expect("at the start", 5)
		for range 10 {
			b.Deposit()
		}
		expect("after ten first attempts", 1)
		time.Sleep(time.Second)
		expect("after a second", 2)
		time.Sleep(time.Hour)
		expect("after an hour", 5)
	})
}

func newShared(t *testing.T, cfg budget.Config, ledger budget.Ledger) *retry.Budget {
	t.Helper()
	cfg.Name = "payments"
	b, err := budget.New(cfg, ledger)
	if err != nil {
		t.Fatal(err)
	}
	return (*retry.Budget)(b)
}

type ledgerFunc func(ctx context.Context, earned float64, want int) (int, float64, error)

func (f ledgerFunc) Settle(ctx context.Context, _ budget.Config, earned float64, want int) (int, float64, error) {
	return f(ctx, earned, want)
}

func TestBudget_GoesOnAloneWhileItsLedgerHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hanging, asked := true, 0
		b := newShared(t, budget.Config{Burst: 3, PerSecond: 0.001}, ledgerFunc(func(ctx context.Context, _ float64, _ int) (int, float64, error) {
			if asked++; hanging {
				<-ctx.Done()
				return 0, 0, ctx.Err()
			}
			return 0, 0.25, nil
		}))
		if got, _ := drain(t.Context(), b); got != 3 || asked != 1 {
			t.Errorf("%d retries after asking the ledger %d times, want 3 and 1", got, asked)
		}
		hanging = false
		time.Sleep(time.Minute)
		for range 30 {
			b.Deposit()
		}
		if got, _ := drain(t.Context(), b); got != 0 || asked != 2 {
			t.Errorf("%d retries after asking the ledger %d times; it is back, and empty", got, asked)
		}
	})
}

func TestBudget_WaitersShareOneVisitToTheLedger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		visits, left := 0, 60
		b := newShared(t, budget.Config{}, ledgerFunc(func(_ context.Context, _ float64, want int) (int, float64, error) {
			time.Sleep(time.Millisecond)
			taken := min(want, left)
			visits, left = visits+1, left-taken
			return taken, float64(left), nil
		}))
		var granted atomic.Int64
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				if _, ok := b.Withdraw(t.Context()); ok {
					granted.Add(1)
				}
			})
		}
		wg.Wait()
		if granted.Load() != 60 || visits > 2 {
			t.Errorf("%d retries in %d visits, want 60 in at most 2", granted.Load(), visits)
		}
	})
}

func TestNewBudget_RefusesNonsense(t *testing.T) {
	for _, cfg := range []retry.BudgetConfig{
		{}, {Name: "a b"}, {Name: "a", Ratio: math.NaN()}, {Name: "a", PerSecond: -1}, {Name: "a", PerSecond: math.Inf(1)}, {Name: "a", Burst: -1},
	} {
		if _, err := retry.NewBudget(cfg); err == nil {
			t.Errorf("%+v was accepted", cfg)
		}
	}
}

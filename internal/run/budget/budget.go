// Package budget keeps the balance of a retry.Budget, in memory or shared through a [Ledger].
package budget

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/wait"
)

// Config is retry.BudgetConfig, which describes it.
type Config struct {
	Name      string
	Ratio     float64
	PerSecond float64
	Burst     int
}

// A Ledger keeps the balances of shared budgets.
type Ledger interface {
	// Settle does one atomic step on the balance of cfg.Name, which opens at cfg.Burst. It adds earned,
	// and cfg.PerSecond for the time since the last step, up to cfg.Burst. Then it takes as many whole
	// retries as there are, up to want.
	Settle(ctx context.Context, cfg Config, earned float64, want int) (taken int, balance float64, err error)
}

// A Budget is a retry.Budget, which describes it. A nil *Budget allows everything.
type Budget struct {
	cfg    Config
	ledger Ledger
	// asking admits one caller at a time to the ledger, who asks on behalf of all that are waiting.
	asking chan struct{}

	mu sync.Mutex
	// balance is as of at. With a ledger it is an estimate, which others' withdrawals can only lower.
	balance float64
	at      time.Time
	// earned has not yet been paid into the ledger, and taken came from it and has not yet been used.
	earned  float64
	taken   int
	waiting int
	// The ledger is left alone until quietUntil after it ran dry, and until aloneUntil after it failed.
	quietUntil, aloneUntil time.Time
}

const (
	ledgerTimeout = 2 * time.Second
	ledgerQuiet   = 50 * time.Millisecond
	ledgerRest    = 5 * time.Second
)

var budgetName = regexp.MustCompile(`^[A-Za-z0-9._:/-]{1,100}$`)

// New returns a full budget. Without a ledger its balance is in memory.
func New(cfg Config, ledger Ledger) (*Budget, error) {
	switch {
	case !budgetName.MatchString(cfg.Name):
		return nil, fmt.Errorf("retry: budget name %q: name the dependency in 1 to 100 letters, digits and \"._:/-\"", cfg.Name)
	case math.IsNaN(cfg.Ratio) || math.IsInf(cfg.Ratio, 0):
		return nil, fmt.Errorf("retry: budget %s: Ratio is %v; use a number such as 0.1", cfg.Name, cfg.Ratio)
	case math.IsNaN(cfg.PerSecond) || cfg.PerSecond < 0 || cfg.PerSecond > 1e9:
		return nil, fmt.Errorf("retry: budget %s: PerSecond is %v; use a positive number up to 1e9, or 0 for the default", cfg.Name, cfg.PerSecond)
	case cfg.Burst < 0 || cfg.Burst > 1e9:
		return nil, fmt.Errorf("retry: budget %s: Burst is %d; use a positive number up to 1e9, or 0 for the default", cfg.Name, cfg.Burst)
	}
	cfg.Ratio = max(cmp.Or(cfg.Ratio, 0.1), 0)
	cfg.PerSecond = cmp.Or(cfg.PerSecond, 10)
	cfg.Burst = cmp.Or(cfg.Burst, 100)
	return &Budget{cfg: cfg, ledger: ledger, asking: make(chan struct{}, 1), balance: float64(cfg.Burst), at: time.Now()}, nil
}

// Name returns the name of the dependency.
func (b *Budget) Name() string {
	if b == nil {
		return ""
	}
	return b.cfg.Name
}

// Remaining returns the balance, and the most that it can be.
func (b *Budget) Remaining() (balance, burst float64) {
	if b == nil {
		return math.Inf(1), math.Inf(1)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accrue(0)
	return b.balance, float64(b.cfg.Burst)
}

// Deposit records a first attempt.
func (b *Budget) Deposit() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accrue(b.cfg.Ratio)
	b.earned = min(b.earned+b.cfg.Ratio, float64(b.cfg.Burst))
}

// Withdraw pays for one retry, or returns how long it takes to earn one.
func (b *Budget) Withdraw(ctx context.Context) (wait time.Duration, ok bool) {
	if b == nil {
		return 0, true
	}
	if b.ledger != nil {
		return b.withdrawShared(ctx)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.withdrawLocal()
}

func (b *Budget) accrue(earned float64) {
	now := time.Now()
	b.balance = min(b.balance+earned+now.Sub(b.at).Seconds()*b.cfg.PerSecond, float64(b.cfg.Burst))
	b.at = now
}

// rounding lets ten deposits of 0.1 pay for a retry.
const rounding = 1e-9

func (b *Budget) withdrawLocal() (time.Duration, bool) {
	b.accrue(0)
	if b.balance < 1-rounding {
		return b.untilNext(), false
	}
	b.balance = max(b.balance-1, 0)
	return 0, true
}

// untilNext is at most an hour, so that callers can add it to a time, and look again.
func (b *Budget) untilNext() time.Duration {
	return max(time.Duration(min(max(1-b.balance, 0)/b.cfg.PerSecond, 3600)*float64(time.Second)), time.Millisecond)
}

func (b *Budget) withdrawShared(ctx context.Context) (time.Duration, bool) {
	b.mu.Lock()
	b.waiting++
	b.mu.Unlock()
	select {
	case b.asking <- struct{}{}:
		defer func() { <-b.asking }()
	case <-ctx.Done():
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	defer func() { b.waiting-- }()
	if ctx.Err() != nil {
		return ledgerQuiet, false
	}
	if now := time.Now(); b.taken == 0 && !now.Before(b.quietUntil) && !now.Before(b.aloneUntil) {
		b.settle(ctx)
	}
	switch {
	case b.taken > 0:
		b.taken--
		return 0, true
	case time.Now().Before(b.aloneUntil):
		return b.withdrawLocal()
	}
	b.accrue(0)
	return max(b.untilNext(), time.Until(b.quietUntil)), false
}

// settle is called with a place in asking and with the lock. It gives up the lock while it waits for the ledger.
func (b *Budget) settle(ctx context.Context) {
	earned, want := b.earned, b.waiting
	b.earned = 0 // lost if the ledger fails, since it may have been paid in
	var (
		taken   int
		balance float64
	)
	b.mu.Unlock()
	err := guard.Call("the ledger", func() (err error) {
		limited, cancel := context.WithTimeout(ctx, wait.Brief(ctx, ledgerTimeout))
		defer cancel()
		taken, balance, err = b.ledger.Settle(limited, b.cfg, earned, want)
		return err
	})
	b.mu.Lock()
	now := time.Now()
	if err != nil {
		if ctx.Err() == nil { // one caller's leaving says nothing about the ledger
			b.aloneUntil = now.Add(ledgerRest)
		}
		return
	}
	b.taken, b.balance, b.at = taken, min(balance+b.earned, float64(b.cfg.Burst)), now
	if taken < want {
		b.quietUntil = now.Add(ledgerQuiet)
	}
}

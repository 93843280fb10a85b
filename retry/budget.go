package retry

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
)

// BudgetConfig sizes a [Budget]. Only Name is required.
type BudgetConfig struct {
	// Name is the dependency that the budget protects: up to 100 letters, digits and "._:/-".
	Name string
	// Ratio is how many retries each first attempt earns. Zero means 0.1; a negative number, none.
	Ratio float64
	// PerSecond is how many retries time alone earns, so that a worker with nothing but retries
	// left still gets on. Zero means 10.
	PerSecond float64
	// Burst is the most that can be saved up, and the opening balance. Zero means 100.
	Burst int
	// Ledger keeps the balance for several processes; pgio.NewBudget sets it. Nil keeps it in memory.
	Ledger Ledger
}

// A Ledger keeps the balances of shared budgets.
type Ledger interface {
	// Settle does one atomic step on the balance of cfg.Name, which opens at cfg.Burst. It adds earned,
	// and cfg.PerSecond for the time since the last step, up to cfg.Burst. Then it takes as many whole
	// retries as there are, up to want.
	Settle(ctx context.Context, cfg BudgetConfig, earned float64, want int) (taken int, balance float64, err error)
}

// A Budget limits the retries that one dependency gets. Since it was made, they number at most
//
//	Burst + Ratio × first attempts + PerSecond × seconds.
//
// First attempts are never refused. A Budget is safe for concurrent use. A nil *Budget allows everything.
//
// With a [Ledger] the bound holds for all who share it. While the ledger cannot be reached, each
// process goes on alone from the last balance that it saw.
type Budget struct {
	cfg BudgetConfig
	// turn admits one caller at a time to the ledger, who asks on behalf of all that are waiting.
	turn chan struct{}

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

// NewBudget returns a full budget. Give the same one to every policy that calls the dependency.
func NewBudget(cfg BudgetConfig) (*Budget, error) {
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
	return &Budget{cfg: cfg, turn: make(chan struct{}, 1), balance: float64(cfg.Burst), at: time.Now()}, nil
}

// Name returns the name of the dependency.
func (b *Budget) Name() string {
	if b == nil {
		return ""
	}
	return b.cfg.Name
}

// Remaining returns how many retries are left now, and the most that there can be. It never waits:
// for a shared budget it goes by the balance at this process's last withdrawal.
func (b *Budget) Remaining() (balance, burst float64) {
	if b == nil {
		return math.Inf(1), math.Inf(1)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accrue(0)
	return b.balance, float64(b.cfg.Burst)
}

// Deposit records a first attempt. It never waits: a shared budget pays in at its next withdrawal.
func (b *Budget) Deposit() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accrue(b.cfg.Ratio)
	b.earned = min(b.earned+b.cfg.Ratio, float64(b.cfg.Burst))
}

// Withdraw pays for one retry. If it cannot, it returns about how long time alone takes to earn one.
// A shared budget may use a database connection, so do not hold one of the same pool meanwhile.
func (b *Budget) Withdraw(ctx context.Context) (wait time.Duration, ok bool) {
	if b == nil {
		return 0, true
	}
	if b.cfg.Ledger != nil {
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
	return min(max(duration(max(1-b.balance, 0)/b.cfg.PerSecond), time.Millisecond), time.Hour)
}

func (b *Budget) withdrawShared(ctx context.Context) (time.Duration, bool) {
	b.mu.Lock()
	b.waiting++
	b.mu.Unlock()
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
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

// settle is called with the turn and the lock, and gives up the lock while it waits for the ledger.
func (b *Budget) settle(ctx context.Context) {
	earned, want := b.earned, b.waiting
	b.earned = 0 // lost if the ledger fails, since it may have been paid in
	var (
		taken   int
		balance float64
	)
	b.mu.Unlock()
	err := guard.Call("the ledger", func() (err error) {
		limited, cancel := context.WithTimeout(ctx, ledgerTimeout)
		defer cancel()
		taken, balance, err = b.cfg.Ledger.Settle(limited, b.cfg, earned, want)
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

package retry

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/run/budget"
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
}

// A Budget limits the retries that one dependency gets. Since it was made, they number at most
//
//	Burst + Ratio × first attempts + PerSecond × seconds.
//
// First attempts are never refused. A Budget is safe for concurrent use. A nil *Budget allows everything.
//
// For a budget from pgio.NewBudget the bound holds for all who share it. While the database cannot be
// reached, each process goes on alone from the last balance that it saw.
type Budget budget.Budget

// NewBudget returns a full budget. Give the same one to every policy that calls the dependency.
func NewBudget(cfg BudgetConfig) (*Budget, error) {
	b, err := budget.New(budget.Config(cfg), nil)
	return (*Budget)(b), err
}

// Name returns the name of the dependency.
func (b *Budget) Name() string { return (*budget.Budget)(b).Name() }

// Remaining returns how many retries are left now, and the most that there can be. It never waits:
// for a shared budget it goes by the balance at this process's last withdrawal.
func (b *Budget) Remaining() (balance, burst float64) { return (*budget.Budget)(b).Remaining() }

// Deposit records a first attempt. It never waits: a shared budget pays in at its next withdrawal.
func (b *Budget) Deposit() { (*budget.Budget)(b).Deposit() }

// Withdraw pays for one retry. If it cannot, it returns about how long time alone takes to earn one.
// A shared budget may use a database connection, so do not hold one of the same pool meanwhile.
func (b *Budget) Withdraw(ctx context.Context) (wait time.Duration, ok bool) {
	return (*budget.Budget)(b).Withdraw(ctx)
}

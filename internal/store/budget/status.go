package budgetstore

import (
	"github.com/postroom/postroom/internal/store/session"
)

// A Status is how a shared budget stands. admin.BudgetStatus describes the fields.
type Status struct {
	Name      string
	Remaining float64
	Burst     int
}

const statusSQL = `
SELECT name, burst, greatest(least(burst, balance + per_second * extract(epoch FROM now() - least(now(), settled_at))::float8), 0) AS remaining
FROM postroom.budget ORDER BY name LIMIT 1000`

// Statuses returns the budgets by name.
func Statuses(tx *session.Tx) ([]Status, error) { return session.All[Status](tx, statusSQL) }

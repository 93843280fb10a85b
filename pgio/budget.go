package pgio

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/budget"
	budgetstore "github.com/postroom/postroom/internal/store/budget"
	"github.com/postroom/postroom/retry"
)

// SharingConfig says where [NewBudget] keeps a balance.
type SharingConfig struct {
	// Schema holds Postroom's tables. Empty means "postroom".
	Schema string
	// Logger is told when the balance cannot be reached, and when it can again. Nil means slog.Default().
	Logger *slog.Logger
}

// NewBudget returns a retry budget whose balance is shared with every process that uses the same
// database, schema and budget name. Give them all the same settings.
//
// Only retries reach the database, and those that come together share one short transaction.
// While the database is out of reach, each process keeps a balance of its own.
func NewBudget(db *sqlx.DB, size retry.BudgetConfig, cfg SharingConfig) (*retry.Budget, error) {
	if db == nil {
		return nil, errors.New("pgio: NewBudget needs a database; for a budget that is not shared, use retry.NewBudget")
	}
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("pgio: %w", err)
	}
	b, err := budget.New(budget.Config(size), budgetstore.New(pgtx.FromSQL(db), schema, cmp.Or(cfg.Logger, slog.Default())))
	return (*retry.Budget)(b), err
}

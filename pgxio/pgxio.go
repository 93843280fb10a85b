// Package pgxio gives a service on pgx what others get from packages migrations and pgio, without linking lib/pq.
package pgxio

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgxtx"
	"github.com/postroom/postroom/internal/run/budget"
	budgetstore "github.com/postroom/postroom/internal/store/budget"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/retry"
)

// Migrate is [migrations.Up] in the database of pool.
func Migrate(ctx context.Context, pool *pgxpool.Pool, cfg migrations.Config) error {
	if pool == nil {
		return errors.New("migrations: the pool is nil")
	}
	db := OpenDB(pool)
	defer db.Close()
	return migrations.Up(ctx, db, cfg)
}

// OpenDB returns a *sql.DB that connects as pool does, for the rest of package migrations and for outboxtest.New.
// It keeps no idle connection and prepares no statement, so it works behind a pooler.
func OpenDB(pool *pgxpool.Pool) *sql.DB {
	cfg := pool.Config()
	cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	var hooks []stdlib.OptionOpenDB
	if cfg.BeforeConnect != nil {
		hooks = append(hooks, stdlib.OptionBeforeConnect(cfg.BeforeConnect))
	}
	if cfg.AfterConnect != nil {
		hooks = append(hooks, stdlib.OptionAfterConnect(cfg.AfterConnect))
	}
	db := stdlib.OpenDB(*cfg.ConnConfig, hooks...)
	db.SetMaxIdleConns(0)
	return db
}

// SharingConfig says where [NewBudget] keeps a balance.
type SharingConfig struct {
	// Schema holds Postroom's tables. Empty means "postroom".
	Schema string
	// Logger is told when the balance cannot be reached, and when it can again. Nil means slog.Default().
	Logger *slog.Logger
}

// NewBudget is pgio.NewBudget on pool. The two share a balance.
func NewBudget(pool *pgxpool.Pool, size retry.BudgetConfig, cfg SharingConfig) (*retry.Budget, error) {
	if pool == nil {
		return nil, errors.New("pgxio: NewBudget needs a pool; for a budget that is not shared, use retry.NewBudget")
	}
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("pgxio: %w", err)
	}
	b, err := budget.New(budget.Config(size), budgetstore.New(pgxtx.From(pool), schema, cmp.Or(cfg.Logger, slog.Default())))
	return (*retry.Budget)(b), err
}

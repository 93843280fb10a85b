// Package budgetstore keeps the balances of shared retry budgets in PostgreSQL.
package budgetstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/budget"
	"github.com/postroom/postroom/internal/run/wait"
)

// Store is a [budget.Ledger].
type Store struct {
	db               pgtx.DB
	log              *slog.Logger
	accrue, withdraw string
	failing          atomic.Bool
}

// New returns the ledger in a schema.
func New(db pgtx.DB, schema pgschema.Name, log *slog.Logger) *Store {
	return &Store{db: db, log: log, accrue: schema.SQL(accrueSQL), withdraw: schema.SQL(withdrawSQL)}
}

// A crash may forget the last few withdrawals, which is cheaper than an fsync under the row's lock.
// A replica that freezes while holding the lock is cut off, so that the others can go on sharing.
func settings(ctx context.Context) pgtx.Settings {
	return pgtx.Settings{Idle: 5 * time.Second, LockWait: wait.Brief(ctx, 2*time.Second), Also: `SET LOCAL synchronous_commit = off`}
}

// The upsert locks the row until the transaction ends. settled_at is set even if the clock went
// back, as after a failover, or nothing would accrue until it had caught up.
const accrueSQL = `
INSERT INTO postroom.budget AS b (name, balance, burst, per_second, settled_at)
VALUES ($1, $2::integer, $2::integer, $3, clock_timestamp())
ON CONFLICT (name) DO UPDATE SET (balance, burst, per_second, settled_at) = (
    SELECT least(excluded.burst, b.balance + $4 + excluded.per_second * greatest(date_part('epoch', t.at - b.settled_at), 0)),
        excluded.burst, excluded.per_second, t.at
    FROM (SELECT clock_timestamp() AS at) t)
RETURNING balance`

const withdrawSQL = `UPDATE postroom.budget SET balance = $2 WHERE name = $1`

// Settle implements [budget.Ledger]. It logs when sharing stops and when it resumes.
func (s *Store) Settle(ctx context.Context, cfg budget.Config, earned float64, want int) (taken int, balance float64, err error) {
	taken, balance, err = s.settle(ctx, cfg, earned, want)
	switch {
	case err == nil && s.failing.Swap(false):
		s.log.Info("retry budget is shared again", "budget", cfg.Name)
	case err != nil && !errors.Is(ctx.Err(), context.Canceled) && !s.failing.Swap(true):
		s.log.Warn("retry budget cannot be shared, so this process keeps its own for now; check the database and its migrations",
			"budget", cfg.Name, "error", err)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("settle retry budget %s: %w", cfg.Name, err)
	}
	return taken, balance, nil
}

func (s *Store) settle(ctx context.Context, cfg budget.Config, earned float64, want int) (taken int, balance float64, err error) {
	err = pgtx.Transact(ctx, s.db, func(tx pgtx.Tx) error {
		if err := settings(ctx).Apply(ctx, tx); err != nil {
			return err
		}
		if err := tx.QueryRow(ctx, s.accrue, cfg.Name, cfg.Burst, cfg.PerSecond, earned).Scan(&balance); err != nil {
			return err
		}
		const rounding = 1e-9 // lets ten deposits of 0.1 pay for a retry
		if taken = min(want, int(math.Floor(balance+rounding))); taken <= 0 {
			return nil
		}
		balance = max(balance-float64(taken), 0)
		_, err := tx.ExecContext(ctx, s.withdraw, cfg.Name, balance)
		return err
	})
	return taken, balance, err
}

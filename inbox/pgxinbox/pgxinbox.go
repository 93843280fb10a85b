// Package pgxinbox is package inbox on a pgx pool. The engine, the settings and the guarantees are the same,
// and handlers take a pgx.Tx.
//
// A handler's transaction works only until the handler returns or runs out of time. Rows and batches that it
// leaves open are closed. Its Commit and Rollback undo the message's effects; those of a savepoint work as usual.
package pgxinbox

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/pgxtx"
	"github.com/postroom/postroom/outbox"
)

type (
	// A Handler is an [inbox.Handler] that takes a pgx.Tx.
	Handler = inbox.HandlerOf[pgx.Tx]
	// A BatchHandler is an [inbox.BatchHandler] that takes a pgx.Tx.
	BatchHandler = inbox.BatchHandlerOf[pgx.Tx]
)

// An Inbox is an [inbox.Inbox] on a pgx pool, and has the same methods.
type Inbox struct{ *inbox.Of[pgx.Tx] }

// New is [inbox.New] on pool. Unless cfg sets Workers, there are at most one fewer than the pool has connections.
func New(pool *pgxpool.Pool, name string, cfg inbox.Config) (*Inbox, error) {
	if pool == nil {
		return nil, errors.New("inbox: the pool is nil")
	}
	// A pgx pool has only four connections on a small machine, and the heartbeat needs one.
	if spare := int(pool.Stat().MaxConns()) - 1; cfg.Workers == 0 && spare < defaultWorkers {
		cfg.Workers = max(spare, 1)
	}
	in, err := inbox.NewOn[pgx.Tx](pgxtx.From(pool), name, cfg)
	if err != nil {
		return nil, err
	}
	return &Inbox{in}, nil
}

// defaultWorkers is that of [inbox.Config].
const defaultWorkers = 8

// Claim is [inbox.Of.Claim] in a pgx transaction.
func (in *Inbox) Claim(ctx context.Context, tx pgx.Tx, r inbox.Record) (bool, error) {
	return in.Of.Claim(ctx, outbox.Pgx(tx), r)
}

// Newer is [inbox.Of.Newer] in a pgx transaction.
func (in *Inbox) Newer(ctx context.Context, tx pgx.Tx, object string, version int64) (bool, error) {
	return in.Of.Newer(ctx, outbox.Pgx(tx), object, version)
}

// Logging is [inbox.Logging] for pgx.
func Logging(log *slog.Logger) func(next Handler) Handler { return inbox.LoggingOf[pgx.Tx](log) }

// Tenant is [inbox.Tenant] for pgx. Under tenant schemas, pgx prepares a handler's statements once for each schema.
func Tenant(cfg inbox.TenantConfig) func(next Handler) Handler {
	return inbox.TenantOf(cfg, func(tx pgx.Tx) outbox.Tx { return outbox.Pgx(tx) })
}

// SetTenant is [inbox.SetTenant] in a pgx transaction.
func SetTenant(ctx context.Context, tx pgx.Tx, cfg inbox.TenantConfig, tenant string) (context.Context, error) {
	return inbox.SetTenant(ctx, outbox.Pgx(tx), cfg, tenant)
}

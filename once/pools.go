package once

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/retry"
)

// pools is what a Store asks of the application's pools, apart from transactions.
type pools struct {
	app, reserved pgtx.DB
	schema        pgschema.Name
	log           *slog.Logger
	checked       atomic.Bool // the schema's version is known to fit
}

// checkSchema verifies the schema's version, until it has once been right.
func (p *pools) checkSchema(ctx context.Context) error {
	if p.checked.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, oncestore.Timeout)
	defer cancel()
	tx, err := p.reserved.Begin(ctx)
	if err != nil {
		p.reserved.DropReadOnly(ctx, err)
		return err
	}
	defer func() { _ = tx.Rollback() }()
	scan := func(query string, dest ...any) error { return tx.QueryRow(ctx, query).Scan(dest...) }
	if err = p.schema.CheckBy(scan); err == nil && !p.checked.Swap(true) {
		pgschema.WarnIfUnfitBy(ctx, scan, p.log)
	}
	return err
}

// ready checks that a caller can be served on a connection from pool. If the caller holds a connection of
// the same bounded pool, it might wait for ever for a second one, and gets an error that ends with advice.
func (p *pools) ready(ctx context.Context, pool pgtx.DB, advice string) error {
	if holdsConnection(ctx) && pool == p.app && pool.Stats().MaxOpenConnections > 0 {
		return retry.NeedsPerson(errors.New("a handler that waits for a second connection can deadlock its pool; " + advice))
	}
	return p.checkSchema(ctx)
}

func (p *pools) readyForCall(ctx context.Context) error {
	return p.ready(ctx, p.reserved, "use Submit, or set Config.Reserved (on pgx, use pgxonce.NewWithReserved)")
}

func (p *pools) readyForLocal(ctx context.Context) error {
	return p.ready(ctx, p.app, "write through the transaction that you have")
}

// flushStats writes the counts until ctx ends.
func (p *pools) flushStats(ctx context.Context, counts *stats.Recorder) {
	counts.Run(ctx, p.reserved, p.log)
}

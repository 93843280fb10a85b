package once

import (
	"context"
	"log/slog"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

const purgeBatch = 500

// A purger deletes expired keys, and the heartbeats of dead processes.
type purger struct {
	db       *oncestore.DB
	gate     *gate
	log      *slog.Logger
	interval time.Duration
}

func (p purger) run(ctx context.Context) {
	for running := true; running; running = wait.Sleep(ctx, p.interval) {
		if err := p.purge(ctx); err != nil && ctx.Err() == nil {
			p.log.WarnContext(ctx, "cannot purge expired keys; they stay until the next try", "error", err)
		}
	}
}

func (p purger) purge(ctx context.Context) error {
	if p.gate.incarnation() == "" {
		return nil
	}
	err := p.db.ForgetWorkers(ctx)
	for more := true; more && err == nil; {
		more, err = p.db.Purge(ctx, purgeBatch)
	}
	return err
}

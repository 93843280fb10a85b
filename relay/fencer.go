package relay

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
)

// A fencer keeps asking for fencing, in a term that had to begin without it.
type fencer struct {
	logger     *slog.Logger
	dispatcher *dispatcher
	// fenced means that the brokers will refuse the outbox's earlier producers.
	fenced atomic.Bool
}

func newFencer(logger *slog.Logger, d *dispatcher, fenced bool) *fencer {
	f := &fencer{logger: logger, dispatcher: d}
	f.fenced.Store(fenced)
	return f
}

func (f *fencer) run(ctx context.Context) {
	backoff, logged := wait.Backoff{Min: 100 * time.Millisecond, Max: 30 * time.Second}, ""
	// Without its lease a relay would fence its successor.
	for !f.fenced.Load() && f.dispatcher.lease.valid() {
		err := f.dispatcher.session.Fence(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			f.fenced.Store(true)
			f.logger.Info("relay: the brokers refuse this relay's predecessors from here on")
			return
		case err.Error() != logged:
			logged = err.Error()
			f.logger.Warn("relay: the brokers will not refuse this relay's predecessors, so after a takeover a stale copy may land last", "error", err)
		}
		if !backoff.Sleep(ctx) {
			return
		}
	}
}

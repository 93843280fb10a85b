package outbox

import (
	"context"
	"log/slog"

	"github.com/postroom/postroom/internal/run/guard"
)

// A guardedObserver keeps an [Observer]'s failures from the caller's transaction.
type guardedObserver struct {
	observer Observer
	guard    *guard.Observer
}

func guardObserver(o Observer) Observer {
	if o == nil {
		return nil
	}
	return guardedObserver{o, guard.NewObserver(slog.Default())}
}

func (g guardedObserver) Enqueue(ctx context.Context, msgs []Message) (headers map[string]string, _ func(error)) {
	_, done := g.guard.Begin(ctx, func() (_ context.Context, done func(error)) {
		headers, done = g.observer.Enqueue(ctx, msgs)
		return ctx, done
	})
	return headers, done
}

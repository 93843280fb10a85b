package outbox

import (
	"context"
	"maps"

	"github.com/postroom/postroom/internal/run/guard"
)

// Observers returns an Observer that calls each of list in order, even if one before it panics. It passes over nil.
// If two give one header, the first wins.
func Observers(list ...Observer) Observer { return observers{guard.NewObservers(list)} }

type observers struct{ guard.Observers[Observer] }

func (os observers) Enqueue(ctx context.Context, msgs []Message) (headers map[string]string, _ func(error)) {
	_, done := os.Begin(ctx, func(ctx context.Context, o Observer) (context.Context, func(error)) {
		added, done := o.Enqueue(ctx, msgs)
		if len(added) > 0 {
			added = maps.Clone(added)
			maps.Copy(added, headers)
			headers = added
		}
		return ctx, done
	})
	return headers, done
}

// guardObserver keeps an [Observer]'s failures from the caller's transaction.
func guardObserver(o Observer) Observer {
	if o == nil {
		return nil
	}
	return Observers(o)
}

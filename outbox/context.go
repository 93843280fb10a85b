package outbox

import (
	"context"

	"github.com/postroom/postroom/internal/run/task"
)

// WithHeader returns a context whose messages get this header, unless they set it themselves. Operations that are
// submitted with it keep the header for their calls, lookups and hooks. An empty value stops a header from travelling.
//
// Enqueue and Submit refuse Postroom's own headers, more than 16, and a value of over 4 KiB.
func WithHeader(ctx context.Context, name, value string) context.Context {
	return task.WithBaggage(ctx, task.Baggage{Headers: map[string]string{name: value}})
}

// WithCorrelationID returns a context whose messages and operations, and all that they lead to, belong to the
// conversation of that id, which is text of at most 255 bytes. An empty id changes nothing.
func WithCorrelationID(ctx context.Context, id string) context.Context {
	return task.WithBaggage(ctx, task.Baggage{Correlation: id})
}

// Header returns a header that travels with ctx, or "". It comes from [WithHeader] or inbox.Config.Propagate.
func Header(ctx context.Context, name string) string { return task.BaggageOf(ctx).Headers[name] }

// CorrelationID returns the id of the conversation that ctx belongs to, or "".
// A message that has none starts a conversation with its own id.
func CorrelationID(ctx context.Context) string { return task.BaggageOf(ctx).Correlation }

// CausationID returns the id of the message that is being handled, or that led to the running operation, or else "".
func CausationID(ctx context.Context) string { return task.BaggageOf(ctx).Causation }

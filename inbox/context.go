package inbox

import (
	"context"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire/notes"
)

// WithCause returns a context in which m is the cause of the operations that are submitted and the
// messages that are enqueued, so that erasing or tracing m finds them. A batch handler calls it for
// each message; an [Event] has its Message. Any other handler's context has its cause already.
func WithCause(ctx context.Context, m Message) context.Context {
	return task.WithCause(ctx, causeFor(task.CauseOf(ctx).Consumer, []Message{m}))
}

// causeFor credits no one message of several.
func causeFor(consumer string, msgs []Message) task.Cause {
	c := task.Cause{Consumer: consumer, Created: msgs[0].Time, Messages: make([]task.Message, len(msgs))}
	for i := range msgs {
		m := &msgs[i]
		c.Messages[i] = task.Message{ID: m.ID, Topic: m.Topic, Key: m.Key}
		if m.Time.Before(c.Created) {
			c.Created = m.Time
		}
		if since := notes.Of(m).Since; i == 0 || since.Before(c.Since) {
			c.Since = since
		}
	}
	if len(msgs) == 1 {
		c.Source, c.TraceID = msgs[0].ID, traceIDOf(&msgs[0].Record)
	}
	return c
}

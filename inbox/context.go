package inbox

import (
	"context"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire/notes"
)

// WithCause returns a context in which m is the cause of the operations that are submitted and the
// messages that are enqueued, so that erasing or tracing m finds them, and the messages keep their ids
// after a restore. A batch handler calls it for each message; an [Event] has its Message. Any other handler's context
// has its cause already.
func WithCause(ctx context.Context, m Message) context.Context {
	outer := task.CauseOf(ctx)
	c := causeFor(outer.Consumer, []Message{m})
	c.FollowUps, c.Named = outer.FollowUps, m.ID
	return task.WithCause(ctx, c)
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

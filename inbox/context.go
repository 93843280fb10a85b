package inbox

import (
	"cmp"
	"context"

	"github.com/postroom/postroom/internal/run/task"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/notes"
)

// WithCause returns a context in which m is the cause of the operations that are submitted and the
// messages that are enqueued, so that erasing or tracing m finds them, and the messages keep their ids
// after a restore. They also get its correlation id and propagated headers. A batch handler calls it for each message;
// an [Event] has its Message. Any other handler's context has its cause already.
func WithCause(ctx context.Context, m Message) context.Context {
	outer := task.CauseOf(ctx)
	c := causeFor(outer.Consumer, outer.Propagate, []Message{m})
	c.FollowUps, c.Named, c.Baggage = outer.FollowUps, m.ID, c.Messages[0].Baggage
	return task.WithCause(ctx, c)
}

// causeFor credits no one message of several.
func causeFor(consumer string, propagate []string, msgs []Message) task.Cause {
	c := task.Cause{Consumer: consumer, Propagate: propagate, Created: msgs[0].Time, Messages: make([]task.Message, len(msgs))}
	for i := range msgs {
		m := &msgs[i]
		c.Messages[i] = task.Message{ID: m.ID, Topic: cmp.Or(notes.Of(m).Topic, m.Topic), Key: m.Key, Baggage: baggageOf(m, propagate)}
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

// fitIDs keeps an id that the database's encoding lacks a character of from failing every follow-up.
func fitIDs(ctx context.Context, tx *inboxstore.HandlerTx, msgs []Message) error {
	for i := range msgs {
		known := notes.Of(&msgs[i])
		known.Correlation, known.Causation = correlationOf(&msgs[i]), msgs[i].ID
		if err := tx.Fit(ctx, &known.Correlation, &known.Causation); err != nil {
			return err
		}
	}
	return nil
}

func baggageOf(m *Message, propagate []string) task.Baggage {
	known := notes.Of(m)
	b := task.Baggage{Correlation: cmp.Or(known.Correlation, correlationOf(m)), Causation: cmp.Or(known.Causation, m.ID)}
	for _, name := range propagate {
		if value := m.Header(name); value != "" {
			if b.Headers == nil {
				b.Headers = make(map[string]string, len(propagate))
			}
			b.Headers[name] = value
		}
	}
	return b
}

// correlationOf returns the id of the conversation that m belongs to, or starts. One that is no plain text is changed as a message id is.
func correlationOf(m *Message) string {
	return cmp.Or(inboxstore.Name(m.Header(wire.CorrelationID)), m.ID)
}

package outbox

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// A Recorder is an [Enqueuer] for unit tests. It refuses what an [Outbox] with default settings
// refuses, and keeps the rest in memory. It ignores the transaction, which may be nil, so it
// knows nothing of rollbacks. The zero value is ready, and safe for concurrent use.
type Recorder struct {
	mu       sync.Mutex
	messages []Message
	events   map[any]any // from *EventType[T] to []*T
}

// Enqueue implements [Enqueuer].
func (r *Recorder) Enqueue(ctx context.Context, _ Tx, msgs ...Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.keep(ctx, msgs)
}

func (r *Recorder) keep(ctx context.Context, msgs []Message) error {
	box, err := New(Config{})
	if err != nil {
		return err
	}
	if err := box.Enqueue(ctx, discardTx{}, msgs...); err != nil {
		return err
	}
	for _, m := range msgs {
		m.Key, m.Payload, m.Headers = bytes.Clone(m.Key), bytes.Clone(m.Payload), maps.Clone(m.Headers)
		r.messages = append(r.messages, m)
	}
	return nil
}

// Messages returns what was enqueued, in order.
func (r *Recorder) Messages() []Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.messages)
}

// record keeps events as a consumer would decode them, so a test sees what the payload drops.
func (t *EventType[T]) record(ctx context.Context, r *Recorder, codec Codec, msgs []Message) error {
	events := make([]*T, len(msgs))
	for i := range msgs {
		if msgs[i].Payload == nil {
			continue
		}
		var err error
		if events[i], err = t.Decode(ctx, codec, envelopeOf(&msgs[i]), msgs[i].Payload); err != nil {
			return fmt.Errorf("outbox: message %d: a consumer could not read it: %w", i, err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.keep(ctx, msgs); err != nil {
		return err
	}
	if r.events == nil {
		r.events = map[any]any{}
	}
	earlier, _ := r.events[t].([]*T)
	r.events[t] = append(earlier, events...)
	return nil
}

// Recorded returns the events that [EventType.Enqueue] gave to r, in order. A tombstone is nil.
func (t *EventType[T]) Recorded(r *Recorder) []*T {
	r.mu.Lock()
	defer r.mu.Unlock()
	events, _ := r.events[t].([]*T)
	return slices.Clone(events)
}

type discardTx struct{}

func (discardTx) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	return rowsAffected(0), nil
}
func (discardTx) Rollback() error { return nil }

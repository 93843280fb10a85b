package outbox

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// A Recorder is an [Enqueuer] for unit tests. It refuses what an [Outbox] with default settings
// refuses, and keeps the rest in memory. It ignores the transaction, which may be nil, so it
// knows nothing of rollbacks. The zero value is ready, and safe for concurrent use.
type Recorder struct {
	mu   sync.Mutex
	kept []recorded
}

// A recorded is a message, and the event that it was made from.
type recorded struct {
	Message
	// eventType is an *EventType[T] and event a *T. Both are nil unless a publisher made the message.
	eventType, event any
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
		r.kept = append(r.kept, recorded{Message: m})
	}
	return nil
}

// Cancel is [Outbox.Cancel]. A recorded message never falls due.
func (r *Recorder) Cancel(_ context.Context, _ Tx, id string) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := len(r.kept)
	r.kept = slices.DeleteFunc(r.kept, func(k recorded) bool { return id != "" && k.ID == id && !k.DeliverAt.IsZero() })
	return len(r.kept) < before, nil
}

// Messages returns what was enqueued and not cancelled, in order.
func (r *Recorder) Messages() (msgs []Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, k := range r.kept {
		msgs = append(msgs, k.Message)
	}
	return msgs
}

// record keeps events as a consumer would decode them, so a test sees what the payload drops.
func (t *EventType[T]) record(ctx context.Context, r *Recorder, codec Codec, msgs []Message) error {
	events := make([]*T, len(msgs))
	for i := range msgs {
		if msgs[i].Payload == nil {
			continue
		}
		var err error
		if events[i], err = t.Decode(ctx, codec, t.envelope("", &msgs[i]), msgs[i].Payload); err != nil {
			return fmt.Errorf("outbox: message %d: a consumer could not read it: %w", i, err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.keep(ctx, msgs); err != nil {
		return err
	}
	for i, event := range events {
		k := &r.kept[len(r.kept)-len(events)+i]
		k.eventType, k.event = t, event
	}
	return nil
}

// Recorded returns the events that [EventType.Enqueue] gave to r, in order. A tombstone is nil.
func (t *EventType[T]) Recorded(r *Recorder) (events []*T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, k := range r.kept {
		if k.eventType == t {
			events = append(events, k.event.(*T))
		}
	}
	return events
}

// recorderCodec lets a unit test record an event that has a schema without a registry. It writes plain JSON and plain keys.
type recorderCodec struct{ JSON }

func (recorderCodec) Encode(_ context.Context, _ Envelope, event any) ([]byte, error) {
	return json.Marshal(event)
}

func (recorderCodec) EncodeKey(_ context.Context, _ Envelope, parts []KeyPart) ([]byte, error) {
	fields := make([]Field, len(parts))
	for i, part := range parts {
		fields[i].Value = part.Text
	}
	return makeKey(fields)
}

type discardTx struct{}

func (discardTx) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	return rowsAffected(0), nil
}
func (discardTx) Rollback() error { return nil }

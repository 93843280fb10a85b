package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/tag"
)

// Config tunes an [Outbox]. The zero value is ready to use.
type Config struct {
	// Schema holds Postroom's tables. Empty means "postroom".
	Schema string
	// Source is sent as the CloudEvents source, such as "/shop/orders". Empty leaves it to the relay.
	Source string
	// TopicPrefix, such as "staging.", is put before every message's topic as it is stored. Code uses the bare names.
	TopicPrefix string
	// MaxMessageBytes bounds a message's key, payload, id, type and headers together; a larger
	// message is refused. Zero means 1 MiB less 2 KiB, which a default Kafka topic accepts.
	MaxMessageBytes int
	// Observer, if set, hears of each call of Enqueue. Package telemetry has one.
	Observer Observer
}

// An Observer measures and traces enqueuing.
type Observer interface {
	// Enqueue is called first, and must not change or keep msgs. Its headers, such as traceparent, are
	// added to the messages that lack them. Its done, unless nil, is called with the result.
	Enqueue(ctx context.Context, msgs []Message) (headers map[string]string, done func(error))
}

// An Enqueuer takes messages in a transaction. [Outbox] is the real one.
type Enqueuer interface {
	Enqueue(ctx context.Context, tx Tx, msgs ...Message) error
}

// An Outbox writes messages to the outbox table. It holds no connection and is safe for concurrent use.
type Outbox struct {
	maxBytes int
	prefix   wire.Prefix
	defaults map[string]string
	observer Observer
	sql      statements
	chain    chain
}

// maxMessageLimit keeps one message, sent as hexadecimal text, well inside PostgreSQL's 1 GB values.
const maxMessageLimit = 64 << 20

// New checks cfg and returns an Outbox. It does not touch the database.
func New(cfg Config) (*Outbox, error) {
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	if cfg.MaxMessageBytes < 0 || cfg.MaxMessageBytes > maxMessageLimit {
		return nil, fmt.Errorf("outbox: MaxMessageBytes is %d; use 0 to %d", cfg.MaxMessageBytes, maxMessageLimit)
	}
	if reason := checkName(cfg.Source); reason != "" {
		return nil, fmt.Errorf("outbox: Source %s", reason)
	}
	prefix := wire.Prefix(cfg.TopicPrefix)
	if err := prefix.Check(); err != nil {
		return nil, fmt.Errorf("outbox: TopicPrefix %w", err)
	}
	o := &Outbox{maxBytes: cfg.MaxMessageBytes, prefix: prefix, observer: guardObserver(cfg.Observer), sql: newStatements(schema)}
	if o.maxBytes == 0 {
		o.maxBytes = wire.DefaultMaxMessage
	}
	if cfg.Source != "" {
		o.defaults = map[string]string{wire.Source: cfg.Source}
	}
	return o, nil
}

// Enqueue adds msgs to the outbox in tx, in order. They are published if and only if tx commits.
//
// If any message is invalid, Enqueue returns an [*InvalidError] having run no SQL. After any
// other error, roll tx back. Up to 10,000 messages or 8 MiB take one statement.
func (o *Outbox) Enqueue(ctx context.Context, tx Tx, msgs ...Message) error {
	if wrapped := o.chain.outermost.Load(); wrapped != nil && len(msgs) > 0 {
		return (*wrapped)(ctx, tx, copyForMiddleware(msgs)...)
	}
	return o.enqueue(ctx, tx, msgs...)
}

func (o *Outbox) enqueue(ctx context.Context, tx Tx, msgs ...Message) (err error) {
	if len(msgs) == 0 {
		return nil
	}
	if tx == nil {
		return errors.New("outbox: enqueue: the transaction is nil")
	}
	defaults := o.defaults
	if o.observer != nil {
		extra, done := o.observer.Enqueue(ctx, msgs)
		if done != nil {
			defer func() { done(err) }()
		}
		if len(extra) > 0 {
			defaults = maps.Clone(extra)
			maps.Copy(defaults, o.defaults)
		}
	}
	by := task.CauseOf(ctx)
	by.Baggage = task.BaggageOf(ctx)
	if err := by.Baggage.Check(); err != nil {
		return &InvalidError{0, "Headers", "cannot be taken from the context: " + err.Error()}
	}
	if len(by.Baggage.Headers) > 0 { // they count as the message's own, so that none is left out to make it fit
		chosen := maps.Clone(by.Baggage.Headers)
		maps.DeleteFunc(chosen, func(_, value string) bool { return value == "" })
		maps.Copy(chosen, defaults)
		defaults = chosen
	}
	cause := by.Header()
	now, later := make([]row, 0, len(msgs)), []row(nil)
	for i := range msgs {
		r, err := o.prepare(i, &msgs[i], defaults, &by, cause)
		if err != nil {
			return err
		}
		if r.DeliverAt.IsZero() {
			now = append(now, r)
		} else {
			later = append(later, r)
		}
	}
	if err := o.sql.insert(ctx, tx, now, cause); err != nil {
		return explain("enqueue", err)
	}
	if err := o.sql.schedule(ctx, tx, later, cause); err != nil {
		return explain("enqueue", err)
	}
	return nil
}

func (o *Outbox) prepare(index int, m *Message, defaults map[string]string, by *task.Cause, cause string) (row, error) {
	if field, reason := m.checkFields(); reason != "" {
		return row{}, &InvalidError{index, field, reason}
	}
	topic := o.prefix.Add(m.Topic)
	if len(topic) > wire.MaxTopic {
		return row{}, &InvalidError{index, "Topic", fmt.Sprintf("has %d bytes with its prefix; Kafka allows %d", len(topic), wire.MaxTopic)}
	}
	headers := m.allHeaders(defaults)
	if reason := checkHeaders(headers); reason != "" {
		return row{}, &InvalidError{index, "Headers", reason}
	}
	size, inHeaders := m.size(headers)
	if size > o.maxBytes {
		field := "Payload"
		if len(m.Key) > max(len(m.Payload), inHeaders) {
			field = "Key"
		} else if inHeaders > len(m.Payload) {
			field = "Headers"
		}
		return row{}, &InvalidError{index, field, fmt.Sprintf(
			"makes the message %d bytes (key %d, payload %d, headers %d); the limit is %d",
			size, len(m.Key), len(m.Payload), inHeaders, o.maxBytes)}
	}
	id, derived, err := m.chooseID(by, topic)
	if err != nil {
		return row{}, err
	}
	if _, copied := headers[wire.Derived]; copied || cause != "" || !by.Baggage.Empty() {
		headers = maps.Collect(maps.All(headers))
		delete(headers, wire.Derived)
	}
	// These never make a message too large. Postroom's own replace headers that were copied from another message.
	add := func(name, value string) {
		if extra := len(name) + len(value) + wire.HeaderOverhead; size+extra <= o.maxBytes && len(headers) < wire.MaxHeaders {
			headers[name], size = value, size+extra
		}
	}
	if derived {
		add(wire.Derived, "1")
	}
	if cause != "" {
		add(tag.Header, cause)
	}
	ids := task.Baggage{Correlation: by.Baggage.Correlation, Causation: by.Baggage.Causation} // its headers are among the defaults
	ids.Each(func(name, value string) {
		if _, own := headers[name]; !own {
			add(name, value)
		}
	})
	return row{Message: m, topic: topic, id: id, headers: headersJSON(headers), size: size}, nil
}

// chooseID returns the message's id. For a derived one it returns the seed, which the follow-ups' statements replace.
func (m *Message) chooseID(by *task.Cause, topic string) (id string, derived bool, _ error) {
	if m.ID != "" {
		return m.ID, false, nil
	}
	if seed := by.NextSeed(topic, m.Key, m.Type); seed != "" {
		return seedMark + string(seed), true, nil
	}
	u, err := uuid.NewV7()
	if err != nil {
		return "", false, fmt.Errorf("outbox: make a message id: %w", err)
	}
	return u.String(), false, nil
}

// Cancel withdraws the scheduled messages with this id, if tx commits. It returns false
// if there are none, as when the message has fallen due and is on its way.
func (o *Outbox) Cancel(ctx context.Context, tx Tx, id string) (bool, error) {
	if reason := checkName(id); reason != "" {
		return false, &InvalidError{0, "ID", reason}
	}
	if tx == nil {
		return false, errors.New("outbox: cancel: the transaction is nil")
	}
	res, err := tx.ExecContext(ctx, o.sql.cancel, id)
	if err != nil {
		return false, explain("cancel", err)
	}
	n, err := res.RowsAffected()
	if err != nil {
		return false, explain("cancel", err)
	}
	return n > 0, nil
}

// explain adds the next step to the two mistakes that a new user makes.
func explain(op string, err error) error {
	if sqlstate.Unmigrated(err) {
		return fmt.Errorf("outbox: %s (run `postroom migrate up`, and check Config.Schema): %w", op, err)
	}
	if lacksArguments(err) {
		return fmt.Errorf("outbox: %s (the transaction dropped the arguments, as bun.Tx does; pass its embedded tx.Tx): %w", op, err)
	}
	return fmt.Errorf("outbox: %s: %w", op, err)
}

// A fieldError is the server's answer as bun's driver gives it.
type fieldError interface {
	error
	Field(code byte) string
}

// lacksArguments reports whether the server got the statement without its arguments.
func lacksArguments(err error) bool {
	const undefinedParameter = "42P02"
	e, ok := errors.AsType[fieldError](err)
	return ok && e.Field('C') == undefinedParameter || sqlstate.Of(err) == undefinedParameter
}

package task

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/wire/tag"
)

// A Cause says on whose behalf code runs. It is stored with the operations and messages that the code
// asks for, so that erasure and trace can find them.
type Cause struct {
	// Messages has the message being handled. If it has several, it is not known which of them is the cause.
	Messages []Message
	// Parent is the operation whose call, lookup, hook or work is running, or nil.
	Parent *Operation
	// Task is the application's own name for the work.
	Task string
	// FollowUps is nil unless the code's transaction commits once for this cause.
	FollowUps *FollowUps
	// Named is the id of the message that the code has named as the cause, or empty.
	Named string
	// Baggage is that of the one message or operation. [BaggageOf] has what code has added to it.
	Baggage Baggage
	// Propagate names the headers that the consumer takes from a message.
	Propagate []string

	// Source and Consumer name the first cause for people. Source is empty if that is not known.
	Source, Consumer string
	// Created is the task's own time, not the time of delivery. For several messages it is the oldest one's.
	Created time.Time
	// Since, unless zero, is a time on the database's clock by which the task is known to have existed.
	// It may have run in any history whose loss was detected after that, or after Created.
	Since time.Time
	// TraceID is 32 hexadecimal digits, or empty.
	TraceID string
}

// A Message is a message as a cause.
type Message struct {
	ID, Topic string
	Key       []byte
	Baggage   Baggage
}

// An Operation is an operation as a cause.
type Operation struct {
	Name, Key string
	// Origin is the operation's own [Cause.Origin].
	Origin string
	// Untraced is whether it was stored without its causes.
	Untraced bool
}

type causeKey struct{}

// WithCause returns a context whose cause is c.
func WithCause(ctx context.Context, c Cause) context.Context {
	return context.WithValue(ctx, causeKey{}, &c)
}

// CauseOf returns the cause of ctx, or the zero value.
func CauseOf(ctx context.Context) Cause {
	if c, ok := ctx.Value(causeKey{}).(*Cause); ok {
		return *c
	}
	return Cause{}
}

// SharedKey returns the key that all of the messages have, or nil.
func (c Cause) SharedKey() []byte {
	if len(c.Messages) == 0 || slices.ContainsFunc(c.Messages, func(m Message) bool {
		return m.Key == nil || !bytes.Equal(m.Key, c.Messages[0].Key)
	}) {
		return nil
	}
	return c.Messages[0].Key
}

// Origin lists the tags of the message or task with which the chain of causes began.
func (c Cause) Origin() string {
	if c.Parent != nil && c.Parent.Origin != "" {
		return c.Parent.Origin
	}
	var tags []tag.Tag
	if len(c.Messages) == 1 {
		tags = append(tags, tag.ID(c.Messages[0].ID))
	} else if len(c.Messages) > 1 {
		tags = append(tags, tag.SomeBatch, tag.BatchWith(c.Messages[0].ID))
	}
	if key := c.SharedKey(); key != nil {
		tags = append(tags, tag.Key(key))
	}
	if len(c.Messages) > 0 {
		tags = append(tags, tag.Topic(c.Messages[0].Topic))
	}
	if c.Task != "" {
		tags = append(tags, tag.ID(c.Task))
	}
	return tag.Join(tags...)
}

// Header returns a follow-up message's [tag.Header] with a new nonce, not yet encrypted, or "" if there is no cause.
func (c Cause) Header() string {
	tags := tag.Split(c.Origin())
	if c.Parent != nil {
		tags = append(tags, tag.Operation(c.Parent.Name, c.Parent.Key), tag.OperationKey(c.Parent.Key))
	}
	if len(tags) == 0 {
		return ""
	}
	nonce := tag.Tag(rand.Uint64()) // it need only be unique
	return tag.Join(slices.Insert(tags, 0, nonce)...)
}

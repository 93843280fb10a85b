package once

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/run/task"
)

// A Task is the piece of work on whose behalf operations are run.
type Task struct {
	// Source names it for people, such as a job's id.
	Source string
	// Created is when it came to be, not when it was last tried. If that is before an operation's retention
	// and the key has no record, the task may have run before, and the operation goes to a person.
	Created time.Time
}

type (
	taskKey    struct{}
	callKey    struct{}
	holdingKey struct{}
)

// WithTask returns a context whose operations belong to t. An inbox handler's context has its message already.
func WithTask(ctx context.Context, t Task) context.Context {
	return context.WithValue(ctx, taskKey{}, t)
}

// A Call describes the running [Spec.Call] or [Spec.Lookup] to the code beneath it, such as an HTTP transport.
type Call struct {
	Operation string
	Key       Key
	// Lookup is whether this only asks what became of the key.
	Lookup bool
	// Deduplicated is whether the target drops a repeat of this key for as long as the call can last.
	Deduplicated bool
}

// CallFrom reports which call or lookup ctx was made for, if any.
func CallFrom(ctx context.Context) (Call, bool) {
	c, ok := ctx.Value(callKey{}).(Call)
	return c, ok
}

// holding marks the context of code that was handed a transaction.
func holding(ctx context.Context) context.Context { return context.WithValue(ctx, holdingKey{}, true) }

func holdsConnection(ctx context.Context) bool {
	_, inHandler := task.From(ctx)
	return inHandler || ctx.Value(holdingKey{}) != nil
}

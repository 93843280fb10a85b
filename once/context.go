package once

import (
	"context"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/run/task"
)

// A Task is the piece of work on whose behalf operations are run.
type Task struct {
	// Source names it for people, such as a job's id.
	Source string
	// Created is when it came to be, not when it was last tried. If that is before an operation's retention
	// and the key has no record, the task may have run before, and the operation goes to a person.
	// If it is before a restore, so is the operation, which is then checked before it is called.
	Created time.Time
}

type (
	callKey    struct{}
	holdingKey struct{}
)

// WithTask returns a context whose operations belong to t. An inbox handler's context has its message already.
func WithTask(ctx context.Context, t Task) context.Context {
	c := task.CauseOf(ctx)
	c.Source, c.Task, c.Created = t.Source, t.Source, t.Created
	// A batch handler can name its message this way too.
	named := slices.DeleteFunc(slices.Clone(c.Messages), func(m task.Message) bool { return m.ID != t.Source })
	if len(named) > 0 {
		c.Messages, c.Task, c.Named = named, "", t.Source
		c.Baggage = named[0].Baggage
	} else {
		c.Consumer = ""
	}
	return task.WithCause(ctx, c)
}

// causedBy returns a context for the call, lookup, hook or work of r. The operation replaces the cause in ctx,
// which may be another's: a webhook's, or that of a second caller.
func causedBy(ctx context.Context, r *row) context.Context {
	seed := task.Seed(r.Seed)
	return task.WithCause(task.WithoutBaggage(ctx), task.Cause{
		Baggage:   r.Baggage,
		FollowUps: &task.FollowUps{Seed: func(string) task.Seed { return seed }},
		Parent:    &task.Operation{Name: r.Name, Key: r.Key, Origin: r.Origin, Untraced: r.Untraced},
		Source:    r.Source, Consumer: r.Consumer, TraceID: r.TraceID, Created: task.CauseOf(ctx).Created, Since: r.ExistedAt,
	})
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
	return task.InHandler(ctx) || ctx.Value(holdingKey{}) != nil
}

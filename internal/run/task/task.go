// Package task is what the inbox, once and the outbox tell each other about the work at hand,
// so that none need import another.
package task

import (
	"context"
	"fmt"
	"sync"
	"time"
)

type runKey struct{}

// A run is one call of a handler.
type run struct {
	written sync.Map // operation and key -> true
}

// With returns a context for one call of a handler.
func With(ctx context.Context, c Cause) context.Context {
	return WithCause(context.WithValue(WithoutBaggage(ctx), runKey{}, &run{}), c)
}

// InHandler reports whether ctx was made for a handler.
func InHandler(ctx context.Context) bool { return ctx.Value(runKey{}) != nil }

// NoteWrite records that the handler of ctx, if there is one, has an uncommitted write to an operation.
func NoteWrite(ctx context.Context, operation, key string) {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		r.written.Store([2]string{operation, key}, true)
	}
}

// Wrote reports whether [NoteWrite] was called in this run of the handler.
func Wrote(ctx context.Context, operation, key string) (wrote bool) {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		_, wrote = r.written.Load([2]string{operation, key})
	}
	return wrote
}

// Waiting is in the chain of the error that once returns for an unresolved operation.
// The inbox parks the message at no cost in attempts, and runs it again when the row
// postroom.operation (name, key) is succeeded or permanent_failed, or else on a timer.
type Waiting struct {
	Operation string
	Key       string
	// After is how soon another run could make progress by itself, or zero if unknown.
	After time.Duration
}

func (w *Waiting) Error() string {
	return fmt.Sprintf("waiting for operation %s, key %q", w.Operation, w.Key)
}

// Package task is what the inbox and once tell each other about the message being handled,
// so that once need not import the inbox.
package task

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Info names the message whose handler is running.
type Info struct {
	Consumer  string
	MessageID string
	// Created is the message's own time, not the time of delivery.
	Created time.Time
	// TraceID is 32 hexadecimal digits, or empty.
	TraceID string
}

type infoKey struct{}

// A run is one call of a handler.
type run struct {
	info    Info
	written sync.Map // operation and key -> true
}

// With returns a context for a handler of the message.
func With(ctx context.Context, info Info) context.Context {
	return context.WithValue(ctx, infoKey{}, &run{info: info})
}

// From reports which message ctx was made for, if any.
func From(ctx context.Context) (Info, bool) {
	r, ok := ctx.Value(infoKey{}).(*run)
	if !ok {
		return Info{}, false
	}
	return r.info, true
}

// NoteWrite records that the handler of ctx, if there is one, has an uncommitted write to an operation.
func NoteWrite(ctx context.Context, operation, key string) {
	if r, ok := ctx.Value(infoKey{}).(*run); ok {
		r.written.Store([2]string{operation, key}, true)
	}
}

// Wrote reports whether [NoteWrite] was called in this run of the handler.
func Wrote(ctx context.Context, operation, key string) (wrote bool) {
	if r, ok := ctx.Value(infoKey{}).(*run); ok {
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

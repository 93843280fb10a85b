package outbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// An EnqueueFunc is [Outbox.Enqueue], or what is left of it inside some middleware.
type EnqueueFunc func(ctx context.Context, tx Tx, msgs ...Message) error

// Use wraps every later call of [Outbox.Enqueue] in mw, which covers generated publishers too. The first given is outermost.
// Middleware runs before the messages are checked or given ids, and its error is that of Enqueue.
//
// It gets copies of the messages, whose Headers are not nil, and may change anything but the bytes of keys and payloads.
func (o *Outbox) Use(mw ...func(next EnqueueFunc) EnqueueFunc) {
	c := &o.chain
	c.mu.Lock()
	defer c.mu.Unlock()
	c.layers = append(c.layers, mw...)
	next := EnqueueFunc(o.enqueue)
	for _, wrap := range slices.Backward(c.layers) {
		if wrap != nil {
			next = wrap(next)
		}
		if wrap == nil || next == nil {
			next = func(context.Context, Tx, ...Message) error {
				return errors.New("outbox: enqueue: middleware is nil, or returned nil")
			}
			break
		}
	}
	c.outermost.Store(&next)
}

// A chain is an outbox's middleware.
type chain struct {
	mu     sync.Mutex
	layers []func(EnqueueFunc) EnqueueFunc
	// outermost is nil while there is none.
	outermost atomic.Pointer[EnqueueFunc]
}

// copyForMiddleware keeps its changes from the caller, who may enqueue the same messages again.
func copyForMiddleware(msgs []Message) []Message {
	msgs = slices.Clone(msgs)
	for i := range msgs {
		msgs[i].Headers = maps.Collect(maps.All(msgs[i].Headers))
	}
	return msgs
}

package consume

import (
	"context"
	"sync"
)

// A batcher has one request in flight for each key. Questions that come meanwhile share the next request, so
// thousands of partitions need few connections. An answer is never older than its question.
type batcher[K comparable, Q, A any] struct {
	tasks *tasks
	send  func(ctx context.Context, key K, questions []Q) (A, error)

	mu sync.Mutex
	// next has an entry for each key with a request in flight. That is nil if no question waits.
	next map[K]*round[Q, A]
}

type round[Q, A any] struct {
	questions []Q
	done      chan struct{}
	answer    A // shared by all who asked, so it is only read
	err       error
}

// none is the key of a batcher that needs only one, and the question where all ask the same.
type none = struct{}

func newBatcher[K comparable, Q, A any](t *tasks, send func(context.Context, K, []Q) (A, error)) *batcher[K, Q, A] {
	return &batcher[K, Q, A]{tasks: t, send: send, next: map[K]*round[Q, A]{}}
}

func (b *batcher[K, Q, A]) ask(ctx context.Context, key K, questions ...Q) (answer A, _ error) {
	b.mu.Lock()
	r, sending := b.next[key]
	if r == nil {
		r = &round[Q, A]{done: make(chan struct{})}
		b.next[key] = r
	}
	r.questions = append(r.questions, questions...)
	b.mu.Unlock()
	if !sending {
		b.tasks.start(func(ctx context.Context) { b.sendAll(ctx, key) })
	}
	select {
	case <-r.done:
		return r.answer, r.err
	case <-ctx.Done():
		return answer, ctx.Err()
	case <-b.tasks.ctx.Done():
		return answer, b.tasks.ctx.Err()
	}
}

func (b *batcher[K, Q, A]) sendAll(ctx context.Context, key K) {
	for {
		b.mu.Lock()
		r := b.next[key]
		if b.next[key] = nil; r == nil {
			delete(b.next, key)
		}
		b.mu.Unlock()
		if r == nil {
			return
		}
		r.answer, r.err = b.send(ctx, key, r.questions)
		close(r.done)
	}
}

// tasks are goroutines that are stopped together.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks(ctx context.Context) *tasks {
	ctx, cancel := context.WithCancel(ctx)
	return &tasks{ctx: ctx, cancel: cancel}
}

// start does nothing, and returns false, once the tasks' context has ended.
func (t *tasks) start(do func(context.Context)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(func() { do(t.ctx) })
	return true
}

// stop ends the context, and waits for the tasks.
func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

package guard

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
)

// logEvery bounds the log of an observer that fails for every message.
const logEvery = time.Minute

// An Observer calls users' code that only watches, so that nothing it does changes the work.
type Observer struct {
	log      *slog.Logger
	loggedAt atomic.Pointer[time.Time]
	failures atomic.Int64
}

// NewObserver returns an Observer that reports failures to log, without their data.
func NewObserver(log *slog.Logger) *Observer { return &Observer{log: log} }

// Call runs fn and waits for it.
func (o *Observer) Call(fn func()) { o.Each(1, func(int) { fn() }) }

// Each calls fn for 0 to n-1, as [Each] does.
func (o *Observer) Each(n int, fn func(i int)) {
	Each("the observer", n, func(i int) error { fn(i); return nil }, func(_ int, err error) {
		if f, ok := errors.AsType[*Failure](err); ok {
			o.report(f)
		}
	})
}

// Begin calls a method that returns a context for some work and a function to call at its end.
// The work gets that context's values, but ends only with ctx. Neither result is nil.
func (o *Observer) Begin(ctx context.Context, begin func() (context.Context, func(error))) (context.Context, func(error)) {
	work := ctx
	var done func(error)
	o.Call(func() {
		var values context.Context
		if values, done = begin(); values == nil {
			o.report(&Failure{Summary: "the observer returned a nil context"})
			return
		}
		values.Value(o) // a context that wraps nil fails here
		work = withValues{ctx, values}
	})
	return work, func(err error) {
		if done != nil {
			o.Call(func() { done(err) })
		}
	}
}

func (o *Observer) report(f *Failure) {
	failures, now, last := o.failures.Add(1), time.Now(), o.loggedAt.Load()
	if (last == nil || now.Sub(*last) >= logEvery) && o.loggedAt.CompareAndSwap(last, &now) {
		o.log.Error("an observer fails, so metrics or traces are missing; the work goes on",
			"error", f.Summary, "failures", failures, "stack", f.Stack)
	}
}

type withValues struct {
	context.Context                 //nolint:containedctx // it is a context
	values          context.Context //nolint:containedctx // likewise
}

func (c withValues) Value(key any) any {
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}

// Observers are several observers of type O, none of which can keep another from being called.
type Observers[O comparable] struct {
	list  []O
	guard *Observer
}

// NewObservers leaves out those that are nil. It reports failures to the default logger.
func NewObservers[O comparable](list []O) Observers[O] {
	var none O
	return Observers[O]{slices.DeleteFunc(slices.Clone(list), func(o O) bool { return o == none }), NewObserver(slog.Default())}
}

// Each calls fn for each observer in turn.
func (os Observers[O]) Each(fn func(O)) { os.guard.Each(len(os.list), func(i int) { fn(os.list[i]) }) }

// Begin is [Observer.Begin] for each observer, which gets the context of the one before. They end in reverse.
func (os Observers[O]) Begin(ctx context.Context, begin func(context.Context, O) (context.Context, func(error))) (context.Context, func(error)) {
	dones := make([]func(error), len(os.list))
	for i, o := range os.list {
		outer := ctx
		ctx, dones[i] = os.guard.Begin(outer, func() (context.Context, func(error)) { return begin(outer, o) })
	}
	return ctx, func(err error) {
		for _, done := range slices.Backward(dones) {
			done(err)
		}
	}
}

package once

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/httpsem"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/once/internal/decide"
)

// guarded runs users' code that returns a value and no error.
func guarded[T any](name string, fn func() T) (v T, err error) {
	err = guard.Call(name, func() error {
		v = fn()
		return nil
	})
	return v, err
}

// replyFrom runs the application's code. If that does not return in an orderly way, nothing is known of the effect.
func replyFrom[Out any](name string, fn func() (Result[Out], error)) decide.Reply {
	var res Result[Out]
	err := guard.Call(name, func() (err error) {
		res, err = fn()
		return err
	})
	if err == nil {
		return replyOf(res, nil)
	}
	re, err := guarded("the error of "+name, func() decide.Reply { return replyOf(res, err) })
	if err != nil {
		return decide.Reply{Err: err}
	}
	return re
}

func replyOf[Out any](res Result[Out], err error) decide.Reply {
	re := decide.Reply{Reference: text.Storable(res.Reference, oncestore.MaxReference), Response: res.Response, Err: err, NotFound: errors.Is(err, ErrNotFound)}
	var no *rejection
	switch {
	case err == nil:
		re.Finding = decide.Happened
		if re.Result, err = encode(res.Value); err != nil {
			re.Finding, re.Result, re.Err = decide.Unstorable, nil, fmt.Errorf("the result cannot be stored: %w", err)
		}
	case errors.Is(err, ErrAccepted):
		re.Finding = decide.Accepted
	case errors.As(err, &no):
		re.Finding = decide.Rejected
	}
	return re
}

// A request reads a row's input, and returns the application's Call or Lookup for it.
// These are two steps so that nothing slow comes between the last look at the clock and the call.
type request func(*row) (func(context.Context) decide.Reply, error)

func newRequest[In, Out any](name string, fn func(context.Context, Request[In]) (Result[Out], error)) request {
	return func(r *row) (func(context.Context) decide.Reply, error) {
		in, err := decode[In](r.Input)
		if err != nil {
			return nil, fmt.Errorf("read the stored input: %w", err)
		}
		req := Request[In]{Key: Key(r.Key), Input: in, Attempt: max(r.Attempts, 1), Reference: r.Reference}
		return func(ctx context.Context) decide.Reply {
			return replyFrom(name, func() (Result[Out], error) { return fn(causedBy(ctx, r), req) })
		}, nil
	}
}

// prepare reads the input of j's row for a call or a lookup.
func (j *job) prepare(ctx context.Context, req request, deadline time.Time) (send func(context.Context) decide.Reply, misfit, stuck error) {
	var prepared func(context.Context) decide.Reply
	r := j.row
	if misfit, stuck = j.superviseDecoding(ctx, deadline, func() (err error) {
		prepared, err = req(r)
		return err
	}); stuck != nil {
		return nil, nil, stuck
	}
	return prepared, misfit, nil
}

// send runs the application's Call or Lookup.
func (j *job) send(ctx context.Context, fn func(context.Context) decide.Reply, c Call, deadline time.Time) decide.Reply {
	c.Operation = j.op.name
	ctx, cancel := context.WithDeadline(context.WithValue(httpsem.WithHistory(ctx), callKey{}, c), deadline)
	defer cancel()
	if c.Lookup {
		return j.supervise(ctx, decide.LookupJob, fn)
	}
	return j.supervise(ctx, decide.CallJob, fn)
}

// newHook adapts the application's OnResult, which may be nil.
func newHook[Tx, In, Out any](onResult func(context.Context, Tx, Outcome[In, Out]) error) func(context.Context, pgtx.Tx, *row) error {
	if onResult == nil {
		return nil
	}
	return func(ctx context.Context, tx pgtx.Tx, r *row) error {
		in, inErr := decode[In](r.Input)
		value, outErr := decode[Out](r.Result)
		if err := errors.Join(inErr, outErr); err != nil {
			return fmt.Errorf("read the stored input and result: %w", err)
		}
		outcome := Outcome[In, Out]{Key: Key(r.Key), Input: in, Result: Result[Out]{value, r.Reference, r.Response}}
		if r.State == state.PermanentFailed {
			outcome.Err = failure(r)
		}
		if err := oncestore.ApplySettings(ctx, tx, r.Baggage); err != nil {
			return fmt.Errorf("set the tenant: %w", err)
		}
		return guard.Call("OnResult", func() error {
			return pgtx.Lend(tx, func(tx Tx) error { return onResult(holding(causedBy(ctx, r)), tx, outcome) })
		})
	}
}

// guardedHandler drops a record on which the application's log handler fails.
type guardedHandler struct{ slog.Handler }

func (h guardedHandler) Handle(ctx context.Context, r slog.Record) error {
	return guard.Call("the log handler", func() error { return h.Handler.Handle(ctx, r) })
}

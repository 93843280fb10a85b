package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/task"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/retry"
)

// stuckAfter is how long a cancelled handler gets to return before it is left behind.
const stuckAfter = time.Second

// calls are the handlers' part of one transaction.
type calls struct {
	cfg      *Config
	reporter *reporter
	store    *inboxstore.Replica
	tx       *inboxstore.HandlerTx
	// These are copies, since a handler that is left behind outlives its deliveries.
	msgs    []Message
	routes  []*route
	effects []inboxstore.Effect
	// at is the message that is running, or decide.NoCulprit for a batch.
	at atomic.Int64
	// done tells the observer how the running call ended. It may be nil.
	done func(error)
	// leaked is set if a reset found that a handler had ended the transaction.
	leaked bool
}

func newCalls(cfg *Config, reporter *reporter, store *inboxstore.Replica, tx *inboxstore.HandlerTx, ds []*delivery) *calls {
	c := &calls{cfg: cfg, reporter: reporter, store: store, tx: tx,
		msgs: make([]Message, len(ds)), routes: make([]*route, len(ds)), effects: make([]inboxstore.Effect, len(ds))}
	for i, d := range ds {
		c.msgs[i], c.routes[i], c.effects[i] = d.forUsers(), d.route, d.effect()
	}
	return c
}

// several reports whether there is more than one call, as there may be under Config.SharedCommit.
func (c *calls) several() bool {
	return slices.ContainsFunc(c.routes[1:], func(r *route) bool { return r != c.routes[0] || r.many == nil })
}

// end tells the observer of err, and returns it as a failure, or nil.
func (c *calls) end(err error) *decide.Failure {
	if c.done != nil {
		c.done(err)
		c.done = nil
	}
	if err == nil {
		return nil
	}
	f := &decide.Failure{Err: err, Culprit: int(c.at.Load()), Leaked: c.leaked}
	if _, panicked := errors.AsType[*guard.Failure](err); panicked {
		f.Code = decide.CodePanic
	}
	return f
}

// supervise runs the handlers in a goroutine of their own, so that one that hangs or calls runtime.Goexit
// cannot take a worker with it. If aborted is true, it has called abort, and the transaction must not be used.
func (r *runner) supervise(ctx context.Context, abort func(), c *calls, timeout time.Duration) (f *decide.Failure, aborted bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result := guard.Go("the handler", func() error { return c.run(ctx) })
	select {
	case err := <-result:
		if f = c.end(err); ctx.Err() == nil {
			return f, false
		}
		abort()
	case <-ctx.Done():
		abort()
		select {
		case err := <-result:
			f = c.end(err)
		case <-time.After(stuckAfter):
			running, route := c.msgs, c.routes[0]
			if at := c.at.Load(); at != decide.NoCulprit {
				running, route = c.msgs[at:at+1], c.routes[at]
			}
			r.log.Error("a handler ignores its context and was left running; its transaction is rolled back", "message_id", running[0].ID)
			r.leftBehind.add(route, running, func() { c.end(<-result) })
		}
	}
	if f != nil && (f.Waiting() != nil || f.Unavailable()) {
		return f, true
	}
	text := fmt.Sprintf("the handler ran past its timeout of %v", timeout)
	if f != nil {
		text += ": " + f.Err.Error()
	}
	return &decide.Failure{Err: retry.Retryable(errors.New(text)), Code: decide.CodeTimeout, Culprit: int(c.at.Load())}, true
}

// run calls the handlers in order, until one fails.
func (c *calls) run(ctx context.Context) error {
	msgs, routes := c.msgs, c.routes
	for i, n := 0, 0; i < len(msgs); i += n {
		before := c.at.Load()
		if i > 0 {
			c.end(nil)
			// The role and settings of one call must never reach the next.
			if err := c.tx.Reset(ctx, c.seedAt(i)); err != nil {
				return c.resetFailed(before, err)
			}
		}
		r := routes[i]
		for n = 1; r.many != nil && i+n < len(msgs) && routes[i+n] == r; {
			n++
		}
		call := msgs[i : i+n : i+n]
		if c.at.Store(int64(i)); n > 1 {
			c.at.Store(decide.NoCulprit)
		}
		cause := causeFor(c.reporter.consumer, c.cfg.Propagate, call)
		if r.many == nil { // a batch handler names its cause, so that a batch of one is like any other
			cause.Baggage = cause.Messages[0].Baggage
		}
		cause.FollowUps = c.followUps(i, n)
		ctx := task.With(ctx, cause)
		ctx, c.done = c.reporter.handling(ctx, call)
		err := ctx.Err()
		if err == nil && r.many != nil {
			err = r.many(ctx, c.tx, call)
		} else if err == nil {
			err = r.one(ctx, c.tx, call[0])
		}
		if late, ok := err.(*pgtx.ResetError); ok { //nolint:errorlint // it is never wrapped, and unwrapping runs users' code
			return c.resetFailed(before, late.Err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// resetFailed returns a reset's error as that of the call before it.
func (c *calls) resetFailed(before int64, err error) error {
	f := failureOf(nil, err)
	c.at.Store(before)
	c.leaked = f.Leaked
	return f.Err
}

package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/retry"
)

// calls are the handlers' part of one transaction.
type calls struct {
	tx *sqlx.Tx
	// These are copies, since a handler that is left behind outlives its turn.
	msgs   []Message
	routes []*route
	// reset comes between two calls, so that the role and settings of one never reach the next.
	reset pgtx.Reset
	// at is the message that is running, or -1 for a batch.
	at atomic.Int64
	// done tells the observer how the running call ended. It may be nil.
	done func(error)
}

func newCalls(tx *sqlx.Tx, ds []*delivery) *calls {
	c := &calls{tx: tx, msgs: make([]Message, len(ds)), routes: make([]*route, len(ds))}
	for i, d := range ds {
		c.msgs[i], c.routes[i] = d.Message, d.route
	}
	return c
}

// several reports whether there is more than one call, as there may be under Config.SharedCommit.
func (c *calls) several() bool {
	return slices.ContainsFunc(c.routes[1:], func(r *route) bool { return r != c.routes[0] || r.many == nil })
}

// end tells the observer of err, and returns it as a failure, or nil.
func (c *calls) end(err error) *failure {
	if c.done != nil {
		c.done(err)
		c.done = nil
	}
	if err == nil {
		return nil
	}
	f := &failure{err: err, culprit: int(c.at.Load())}
	if broke(err) {
		f.code = codePanic
	}
	return f
}

// supervise runs the handlers in a goroutine of their own, so that one that hangs or calls runtime.Goexit
// cannot take a worker with it. If over is true, it has called abort, and the transaction must not be used.
func (in *Inbox) supervise(ctx context.Context, abort func(), c *calls, timeout time.Duration) (f *failure, over bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result := guard.Go("the handler", func() error { return in.callAll(ctx, c) })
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
			in.log.Error("a handler ignores its context and was left running; its transaction is rolled back",
				"message_id", c.msgs[max(c.at.Load(), 0)].ID)
			in.leaveBehind(func() { c.end(<-result) })
		}
	}
	if f != nil && waitingIn(f.err) != nil {
		return f, true
	}
	text := fmt.Sprintf("the handler ran past its timeout of %v", timeout)
	if f != nil {
		text += ": " + f.err.Error()
	}
	return &failure{err: retry.Retryable(errors.New(text)), code: codeTimeout, culprit: int(c.at.Load())}, true
}

// leaveBehind counts a handler as stuck until wait returns.
func (in *Inbox) leaveBehind(wait func()) {
	in.health.stuck.Add(1)
	go func() {
		defer in.health.stuck.Add(-1)
		wait()
	}()
}

// callAll calls the handlers in order, until one fails.
func (in *Inbox) callAll(ctx context.Context, c *calls) error {
	msgs, routes := c.msgs, c.routes
	for i, n := 0, 0; i < len(msgs); i += n {
		if i > 0 {
			c.end(nil)
			if f := judgeCommit(c.reset.Apply(ctx, c.tx)); f != nil {
				return f.err // that of the call before
			}
		}
		r := routes[i]
		for n = 1; r.many != nil && i+n < len(msgs) && routes[i+n] == r; {
			n++
		}
		call := msgs[i : i+n : i+n]
		if c.at.Store(int64(i)); n > 1 {
			c.at.Store(-1)
		}
		ctx := task.With(ctx, causeFor(in.name, call))
		if in.cfg.Observer != nil {
			ctx, c.done = in.observe.Begin(ctx, func() (context.Context, func(error)) {
				return in.cfg.Observer.Handle(ctx, Call{Consumer: in.name, Group: in.health.groupID(), Messages: call})
			})
		}
		err := ctx.Err()
		if err == nil && r.many != nil {
			err = r.many(ctx, c.tx, call)
		} else if err == nil {
			err = r.one(ctx, c.tx, call[0])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

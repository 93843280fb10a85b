package once

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

const insufficientPrivilege = "42501"

func (o *op) wrap(key string, err error) error {
	if errors.Is(err, oncestore.ErrNoRecord) {
		err = ErrNoRecord
	}
	if errors.Is(err, history.ErrUnadopted) || history.Changed(err) {
		err = retry.Retryable(err) // no call was made
	}
	hint := ""
	if sqlstate.Unmigrated(err) {
		hint = " (run `postroom migrate up`, and check Config.Schema)"
	}
	if sqlstate.Of(err) == insufficientPrivilege {
		hint = " (the transaction's role needs the GRANTs that `postroom migrate grants ROLE --for once` prints)"
	}
	return fmt.Errorf("once: operation %s, key %q%s: %w", o.name, key, hint, err)
}

// conflict reports a refused input. Only the first sight of one is news for a person.
func (o *op) conflict(ctx context.Context, in oncestore.Intent, first bool) error {
	c := Change{Operation: o.name, Actor: string(oncestore.Caller), Cause: causeConflict}
	if first {
		c.Reason = causeConflict
		o.s.log.WarnContext(ctx, "a key came with another input, which was refused", "operation", o.name, "key", in.Key,
			"source", in.Source, "owner", o.rules.Owner, "trace_id", in.TraceID, "next", "Compare the two inputs, and decide the conflict.")
	}
	o.s.changed(c)
	return retry.NeedsPerson(o.wrap(in.Key, ErrConflict))
}

func (o *op) replayed(r *row) {
	o.s.changed(Change{
		Operation: o.name, From: State(r.State), To: State(r.State), Actor: string(oncestore.Caller),
		Cause: causeReplayed, Attempts: r.Attempts, Age: r.Now.Sub(r.CreatedAt),
	})
}

// answer is what a caller is told of a row.
func answer[Out any](o *op, r *row) (Result[Out], error) {
	res := Result[Out]{Reference: r.Reference, Response: r.Response}
	switch {
	case r.State == state.PermanentFailed:
		return res, retry.Permanent(failure(r))
	case r.State != state.Succeeded:
		return res, o.unresolved(r)
	case r.Erased:
		return res, retry.Permanent(o.wrap(r.Key, ErrErased))
	}
	var err error
	if res.Value, err = decode[Out](r.Result); err != nil {
		return res, retry.NeedsPerson(o.wrap(r.Key, fmt.Errorf("it succeeded, but its stored result does not fit %T: %w", res.Value, err)))
	}
	return res, nil
}

func failure(r *row) *FailedError {
	return &FailedError{Operation: r.Name, Key: Key(r.Key), Reason: r.Response, Reference: r.Reference, Cancelled: r.Cancelled}
}

func (o *op) unresolved(r *row) error {
	e := &UnresolvedError{Operation: o.name, Key: Key(r.Key), State: State(r.State), NeedsPerson: r.Attention != ""}
	switch {
	case r.Calling():
		e.RetryAfter = time.Second
	case !r.HeldUntil.IsZero():
		e.Paused, e.RetryAfter = true, r.HeldUntil.Sub(r.Now)
	case !r.NextAt.IsZero():
		e.RetryAfter = max(r.NextAt.Sub(r.Now), o.s.poll)
	}
	return retry.After(e, e.RetryAfter)
}

// busy stands in for a row that another transaction is creating or changing.
func busy(key string) *row { return &row{Key: key, State: state.Processing} }

package once

import (
	"context"
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/retry"
)

// encode returns v as JSON that is known to decode again.
func encode[T any](v T) ([]byte, error) {
	var b []byte
	err := guard.Call("encoding it", func() (err error) {
		b, err = json.Marshal(v)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(b) > oncestore.MaxContent {
		return nil, fmt.Errorf("its JSON is %d bytes, and the limit is %d; store it elsewhere and pass its id", len(b), oncestore.MaxContent)
	}
	_, err = decode[T](b)
	return b, err
}

// decode gives the zero value for no bytes, which is what a person's resolution without a result means.
func decode[T any](b []byte) (v T, err error) {
	if len(b) > 0 {
		err = guard.Call("decoding it", func() error { return json.Unmarshal(b, &v) })
	}
	return v, err
}

// checkType refuses a struct of which JSON would keep nothing: all its values would be one.
func checkType[T any](what string) error {
	t := reflect.TypeFor[T]()
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	p := reflect.PointerTo(t)
	if t.Kind() != reflect.Struct || t.NumField() == 0 ||
		p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) ||
		slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported) {
		return nil
	}
	return fmt.Errorf("the %s type %v is stored as JSON, and has no exported field", what, t)
}

var traceParent = regexp.MustCompile(`^[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}$`)

// newIntent checks what a caller asks for, and adds what ctx knows of its task.
func newIntent[In any](ctx context.Context, o *op, key Key, input In, fingerprint func(In) []byte) (oncestore.Intent, error) {
	in := oncestore.Intent{Name: o.name, Key: string(key), Local: o.local, Hooked: o.hasHook, Owner: o.owner, Retention: o.retention}
	if err := o.checkKey(key); err != nil {
		return in, err
	}
	var err error
	if in.Input, err = encode(input); err != nil {
		return in, retry.Permanent(o.wrap(in.Key, fmt.Errorf("the input cannot be stored: %w", err)))
	}
	identity := in.Input
	if fingerprint != nil {
		if identity, err = guarded("Fingerprint", func() []byte { return fingerprint(input) }); err != nil {
			return in, retry.Permanent(o.wrap(in.Key, err))
		}
	}
	sum := sha256.Sum256(identity)
	in.Fingerprint = sum[:]

	c := task.CauseOf(ctx)
	in.Cause, in.Consumer, in.TraceID = c, c.Consumer, c.TraceID
	in.Source, in.TaskCreated = text.Storable(c.Source, 1024), storableTime(c.Created)
	if o.s.observer != nil {
		o.s.observe.Call(func() {
			if m := traceParent.FindStringSubmatch(o.s.observer.TraceParent(ctx)); m != nil {
				in.TraceParent, in.TraceID = m[0], m[1]
			}
		})
	}
	return in, nil
}

// storableTime brings a time from a foreign message into a range that every driver can send.
func storableTime(t time.Time) time.Time {
	switch {
	case t.IsZero():
		return t
	case t.Year() < 1970:
		return time.Unix(0, 0)
	case t.Year() > 9000:
		return time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	return t
}

func (o *op) checkKey(key Key) error {
	if err := key.check(); err != nil {
		return retry.Permanent(fmt.Errorf("once: operation %s: %w", o.name, err))
	}
	return nil
}

func (o *op) wrap(key string, err error) error {
	if errors.Is(err, oncestore.ErrNoRecord) {
		err = ErrNoRecord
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
			"source", in.Source, "owner", o.owner, "trace_id", in.TraceID, "next", "Compare the two inputs, and decide the conflict.")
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
	return &FailedError{Operation: r.Name, Key: Key(r.Key), Reason: r.Response, Reference: r.Reference}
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

// busy stands for a row that another transaction is creating or changing.
func busy(key string) *row { return &row{Key: key, State: state.Processing} }

package once

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"time"

	"github.com/postroom/postroom/internal/run/task"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/retry"
)

var traceParent = regexp.MustCompile(`^[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}$`)

// newIntent checks what a caller asks for, and adds what ctx knows of its task.
func newIntent[In any](ctx context.Context, o *op, key Key, input In, fingerprint func(In) []byte) (oncestore.Intent, error) {
	in := o.intentFor(ctx, string(key))
	if err := o.checkKey(key); err != nil {
		return in, err
	}
	in.Baggage = task.BaggageOf(ctx)
	err := in.Baggage.Check()
	if err != nil {
		return in, retry.Permanent(o.wrap(in.Key, err))
	}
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
	return in, nil
}

// timelessAge is how old a task is taken to be, for a loss of history, if it has no usable time.
const timelessAge = 3 * 24 * time.Hour

// intentFor returns an intent without an input.
func (o *op) intentFor(ctx context.Context, key string) oncestore.Intent {
	in := oncestore.Intent{Name: o.name, Key: key, Local: o.local, Hooked: o.rules.HasHook, Owner: o.rules.Owner, Retention: o.retention}
	c := task.CauseOf(ctx)
	in.Cause, in.Consumer, in.TraceID = c, c.Consumer, c.TraceID
	in.Source, in.TaskCreated = text.Storable(c.Source, 1024), storableTime(c.Created)
	in.ExistedAt = storableTime(c.Since)
	if now := time.Now(); c.Since.IsZero() && (c.Task != "" || len(c.Messages) > 0) && (c.Created.IsZero() || c.Created.After(now.Add(time.Minute))) {
		in.ExistedAt = now.Add(-timelessAge)
	}
	if o.s.observer != nil {
		o.s.observe.Call(func() {
			if m := traceParent.FindStringSubmatch(o.s.observer.TraceParent(ctx)); m != nil {
				in.TraceParent, in.TraceID = m[0], m[1]
			}
		})
	}
	return in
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

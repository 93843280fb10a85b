package outbox

import (
	"context"
	"fmt"
)

// Decode reads a payload of env.Version, validates it and upgrades it to this version. A nil
// codec means [JSON]. An error wraps [ErrUndecodable] unless trying again may help.
func (t *EventType[T]) Decode(ctx context.Context, codec Codec, env Envelope, payload []byte) (*T, error) {
	env.Version = max(env.Version, 1)
	event, err := t.decode(ctx, codec, env, payload)
	if err != nil {
		return nil, err
	}
	if err := validate(event); err != nil {
		return nil, fmt.Errorf("%s v%d: %w: it is not valid: %w", t.Name, t.Version, ErrUndecodable, err)
	}
	return event, nil
}

func (t *EventType[T]) decode(ctx context.Context, codec Codec, env Envelope, payload []byte) (*T, error) {
	switch {
	case env.Version > t.Version, env.Version < t.Version && t.Older == nil:
		return nil, fmt.Errorf("%s v%d: %w: this consumer does not know that version (the nearest is %d); deploy one that does, then redrive",
			t.Name, env.Version, ErrUndecodable, t.Version)
	case env.Version < t.Version:
		return t.Older(ctx, codec, env, payload)
	}
	env.ContentType, env.Schema = t.contentType(), t.Schema
	codec, err := chooseCodec(codec, env.ContentType)
	if err != nil {
		return nil, fmt.Errorf("%s v%d: %w: %w", t.Name, t.Version, ErrUndecodable, err)
	}
	event := new(T)
	if err := codec.Decode(ctx, env, payload, event); err != nil {
		return nil, fmt.Errorf("%s v%d: %w", t.Name, t.Version, err)
	}
	return event, nil
}

// Upgrade joins a version to the one after it, as the latter's [EventType.Older].
// It is for the code that outboxgen writes.
func Upgrade[Old, New any](old *EventType[Old], step func(*Old) (*New, error)) func(context.Context, Codec, Envelope, []byte) (*New, error) {
	return func(ctx context.Context, codec Codec, env Envelope, payload []byte) (*New, error) {
		event, err := old.Decode(ctx, codec, env, payload)
		if err != nil {
			return nil, err
		}
		next, err := step(event)
		if err != nil {
			return nil, fmt.Errorf("%s v%d: %w: upgrade: %w", old.Name, old.Version, ErrUndecodable, err)
		}
		if next == nil {
			return nil, fmt.Errorf("%s v%d: %w: its upgrade function returned nil", old.Name, old.Version, ErrUndecodable)
		}
		return next, nil
	}
}

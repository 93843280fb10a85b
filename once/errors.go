package once

import (
	"errors"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/store/history"
)

// Errors that callers get.
var (
	// ErrInvalidKey means that a key is empty, longer than 255 bytes, or not printable UTF-8.
	ErrInvalidKey = errors.New("invalid key")
	// ErrConflict means that the key is on record with another input. Nothing was done.
	ErrConflict = errors.New("the key was used with another input")
	// ErrInProgress matches an [*UnresolvedError] for a key that another caller or worker is working on.
	ErrInProgress = errors.New("in progress")
	// ErrNoRecord means that the key was never used, or has been purged.
	ErrNoRecord = errors.New("no record of the key")
	// ErrCancelled matches the [*FailedError] of an operation that [Operation.Cancel] called off.
	ErrCancelled = errors.New("cancelled")
	// ErrUnadopted means that the database was moved, restored or copied, and makes no call until `postroom adopt`.
	ErrUnadopted = history.ErrUnadopted
	// ErrErased means that the work succeeded, and its stored result has been erased.
	ErrErased = errors.New("it succeeded, and its result has been erased")
)

// Errors that a [Spec.Call] or a [Spec.Lookup] returns.
var (
	// ErrAccepted means that the target has the request, and its result follows.
	ErrAccepted = errors.New("accepted; the result follows")
	// ErrNotFound, from a lookup, means that the target has no trace of the key. Return it only if
	// that is certain, since it permits another call.
	ErrNotFound = errors.New("not found at the target")
)

// Rejected marks err as the final answer for this key, such as a declined card. It is stored and replayed.
//
// retry.Permanent says less: that this attempt was refused. After an earlier attempt that may have
// happened, a Permanent error such as an expired token leaves the operation unknown; Rejected settles it.
// Rejected returns nil for nil.
func Rejected(err error) error {
	if err == nil {
		return nil
	}
	return &rejection{err}
}

type rejection struct{ error }

func (r *rejection) Unwrap() error { return r.error }

// A FailedError is a stored permanent failure. The first caller and later ones get the same.
type FailedError struct {
	Operation string
	Key       Key
	// Reason is the text of the error that ended it, or what a person gave.
	Reason    string
	Reference string
	// Cancelled is whether [Operation.Cancel] called it off.
	Cancelled bool
}

// Is matches [ErrCancelled] if the operation was cancelled.
func (e *FailedError) Is(target error) bool { return target == ErrCancelled && e.Cancelled }

func (e *FailedError) Error() string {
	return fmt.Sprintf("once: operation %s, key %q failed: %s", e.Operation, e.Key, e.Reason)
}

// An UnresolvedError means that the operation has no result yet. It has not failed: it may have
// happened, and it may still happen. Ask again with the same key.
//
// An inbox handler returns it, wrapped or not. The message then waits at no cost in attempts,
// and is handled again when the operation has its result.
type UnresolvedError struct {
	Operation string
	Key       Key
	State     State
	// RetryAfter is how soon there may be news, or zero if that is not known.
	RetryAfter time.Duration
	// NeedsPerson is whether it has been listed for a person.
	NeedsPerson bool
	// Paused is whether its call is held back, because the target leaves other calls without an answer.
	Paused bool
}

func (e *UnresolvedError) Error() string {
	text := fmt.Sprintf("once: operation %s, key %q has no result yet: it is %s", e.Operation, e.Key, e.State)
	if e.NeedsPerson {
		text += " and needs a person (see `postroom status`)"
	}
	if e.Paused {
		text += ", and waits for its target to answer again (see `postroom status`)"
	}
	return text
}

// Is matches [ErrInProgress] while the state is [Processing].
func (e *UnresolvedError) Is(target error) bool {
	return target == ErrInProgress && e.State == Processing
}

// Unwrap gives the inbox what it needs to hold the message.
func (e *UnresolvedError) Unwrap() error {
	return &task.Waiting{Operation: e.Operation, Key: string(e.Key), After: e.RetryAfter}
}

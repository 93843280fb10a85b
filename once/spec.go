package once

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/retry"
)

// A State is where an operation stands.
type State string

// The states.
const (
	// Received is on record, and waits for its first attempt.
	Received State = "received"
	// Processing is being called, or was accepted by the target and waits for its result.
	Processing State = "processing"
	// Succeeded took effect.
	Succeeded State = "succeeded"
	// RetryableFailed is safe to attempt again, after a wait or a person's decision.
	RetryableFailed State = "retryable_failed"
	// PermanentFailed did not take effect, and is not attempted again unless a person reopens it.
	PermanentFailed State = "permanent_failed"
	// Unknown may have taken effect. A lookup, a webhook or a person settles it.
	Unknown State = "unknown"
)

// A Spec declares an operation. Name and Call are required. In and Out are stored as JSON.
type Spec[In, Out any] struct {
	// Name scopes the keys, so it must never change: up to 100 letters, digits and "._:/-".
	Name string
	// Owner is the team that gets its cases.
	Owner string

	// Call makes one attempt at the effect, and must send nothing after its context ends.
	// Its error decides what follows:
	//
	//   - nil: it happened.
	//   - [ErrAccepted]: the result follows, by a webhook or a lookup.
	//   - [Rejected]: the target's final no.
	//   - retry.ClassRetryable, such as a failed dial or a 429: it did not happen; try again.
	//   - retry.ClassPermanent, such as a 401: it did not happen, and would fail again.
	//   - retry.ClassNeedsPerson: it is unknown, and goes straight to a person.
	//   - any other error, or a panic: it may have happened.
	//
	// The class is taken to describe the whole of Call, so give each effect an operation of its own.
	// The result's Reference and Response are kept even with an error.
	Call func(ctx context.Context, req Request[In]) (Result[Out], error)
	// Lookup, if set, asks the target what became of a key. It returns the result, or [ErrNotFound],
	// [ErrAccepted] or a [Rejected] error. After any other error it is asked again later.
	Lookup func(ctx context.Context, req Request[In]) (Result[Out], error)
	// OnResult, if set, writes what follows from success or permanent failure, such as business rows and
	// outbox messages. Its writes commit once for each result. A worker or a webhook runs it in the transaction
	// that stores the result. If it fails there, or the result came from [Operation.Do] or a person,
	// the result is stored first and a worker runs it afterwards. After 10 failures it goes to a person.
	// A replica without it leaves the keys of one that has it to such a replica, and after EscalateAfter to a person.
	// It must not commit or roll back tx.
	OnResult func(ctx context.Context, tx *sqlx.Tx, o Outcome[In, Out]) error

	// Retry paces and limits the attempts. The zero value is retry.Background().
	Retry retry.Policy
	// Deadline, if set, returns the time after which no attempt for this input may begin, or the zero time.
	Deadline func(In) time.Time
	// Timeout bounds each run of Call, Lookup and OnResult. Zero means 30s.
	Timeout time.Duration
	// Allowance is how long after an attempt's timeout its request may still take effect, or stay hidden from
	// Lookup. It must cover queues on the way, the target's own delays and pauses of this process.
	// [ErrNotFound] counts only after it. Zero means 2 minutes.
	Allowance time.Duration
	// DedupWindow is for how long, from the first attempt, the target drops repeats of a key. Within it
	// a call that may have happened is simply made again. Zero means that the target does not deduplicate.
	DedupWindow time.Duration
	// ManualResend leaves it to a person to repeat a call that was ever in doubt, even where that is safe.
	ManualResend bool
	// ResultTimeout is how long an accepted call waits for its result before it is unknown. Zero means an hour.
	ResultTimeout time.Duration
	// LookupWait is the wait after the first lookup. It doubles, up to 10 minutes. Zero means 2s.
	LookupWait time.Duration
	// EscalateAfter is how long an unknown operation is left to Lookup before it is also listed for a person.
	// Without a Lookup it is listed at once. Zero means 15 minutes.
	EscalateAfter time.Duration
	// Retention is how long a key is kept after its operation finished. It must outlast every
	// way in which the task can come again. Zero means 30 days.
	Retention time.Duration

	// Fingerprint, if set, returns the bytes that must be equal for two inputs to count as the same.
	// Nil means their JSON, which changes when In gains a field that is not omitted when empty.
	Fingerprint func(In) []byte
	// Wait is how long [Operation.Do] waits for a result after its own attempt, if any. Zero means not at all.
	// Inside a handler Do never waits, since the message does.
	Wait time.Duration
	// Workers bounds how many of these operations [Store.Run] works on at a time. Zero means 8.
	Workers int
}

// A Request is what [Spec.Call] and [Spec.Lookup] work from.
type Request[In any] struct {
	// Key and Input are the stored ones, the same on every attempt.
	Key   Key
	Input In
	// Attempt counts from 1. For a lookup it is the latest attempt.
	Attempt int
	// Reference, for a lookup, is the target's id if the latest attempt learnt one.
	Reference string
}

// A Result is the target's answer.
type Result[Out any] struct {
	// Value is stored and replayed. Its JSON may be up to 16 MiB.
	Value Out
	// Reference is the target's own id for the effect. Two references for one key are reported as a
	// repeated effect, so a call, a lookup and a webhook must give the same one. Over 255 bytes it is cut.
	Reference string
	// Response is for the people who read the history. Over 2 KiB it is cut.
	Response string
}

// An Outcome is how an operation ended.
type Outcome[In, Out any] struct {
	Key    Key
	Input  In
	Result Result[Out]
	// Err is nil after success, and otherwise a [*FailedError].
	Err error
}

// A Status is where one key stands.
type Status[Out any] struct {
	State    State
	Attempts int
	// NeedsPerson is whether it is listed for a person.
	NeedsPerson bool
	// Result has the latest reference and response, and after success the value, unless that was erased.
	Result Result[Out]
}

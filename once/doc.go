// Package once makes work happen once for each idempotency key.
//
// An [Operation] is a call to another system, which no rollback can undo. Its key is committed before
// the call, its result is stored after it, and when nobody knows whether the call happened the operation
// is unknown until a lookup, a webhook or a person settles it. A [Local] is work that stays in the
// database, and commits with its key.
//
// # Guarantees
//
// NoBlindRetry: a call that may have happened is repeated only if the target deduplicates, a lookup
// shows that it did not happen, or a person says so. An error that no rule knows means "may have happened".
//
// EffectOnce, for a [Local] and for [Spec.OnResult]: the writes made through the given transaction
// commit together with the record that they were made, or not at all.
//
// NoSilentExpiry: a task older than the retention, whose key has no record, goes to a person.
//
// NoSilence: an operation that cannot go on by itself is listed for a person, with the cause. After a streak of
// unknown outcomes its calls pause until a probe gets an answer, and the status says so.
//
// # Limits
//
// The guarantees assume durable commits and a failover that loses none, and that a [Spec] is true of its
// target. A process that freezes between its last look at the clock and sending, for longer than the timeout
// and the allowance together, can still send after its attempt was given up; the second effect is then reported
// to a person, provided that the process lives to report it. A key is remembered for its retention. Once it
// is purged, only a task whose age is known, from an inbox message or [WithTask], is kept from running again.
package once

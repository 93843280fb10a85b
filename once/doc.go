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
// That holds after a restore too, and after a failover that lost commits: an operation whose task is from
// before it may have been called. No call is made from a database that is not adopted.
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
// The guarantees assume that a [Spec] is true of its target, and that a task which runs again asks for the
// same key. A process that freezes between its last look at the clock and sending, for longer than the timeout
// and the allowance together, can still send after its attempt was given up; the second effect is then reported
// to a person, provided that the process lives to report it. A key is remembered for its retention. Once it
// is purged, only a task whose age is known, from an inbox message or [WithTask], is kept from running again,
// and the same holds for a key that a restore has lost.
package once

// internal/decide changes a row in memory, and does no I/O. The module's internal/store/once locks and saves rows, and
// knows a driver only through the interfaces in internal/pg/pgtx. This package runs the loops and the users' code.
//
// From Submit to the hook:
//
//  1. Submit inserts a row in the caller's transaction. The row is received, and its next_at makes it due.
//  2. A free worker locks the row that has been due for longest (DB.TakeDue). Rules.Take applies any late reports,
//     and checks the limits and the pause. Then it gives the worker a lease: the row becomes processing, with the
//     worker's random token and a next_at at the lease's end. This commits before anything is sent.
//  3. The worker checks that neither the timeout nor the lease has passed, and runs Call. It holds no connection
//     meanwhile. A second goroutine renews the lease of a call that lasts.
//  4. The worker locks the row again. If the token is still its own, Rules.AfterCall applies the reply: a result, a
//     retry after a wait, or unknown. Otherwise the reply is stored as a late report, which the next worker applies.
//  5. A result is saved and OnResult runs in that same transaction. If the hook fails, the result is saved alone with
//     hook_due set, and a worker runs the hook later.
//
// Steps 2 and 4 of several workers share a transaction, so none of the users' code runs there: a hook gets a transaction
// of its own, and the input is decoded in step 3. A worker's next step 2 commits with its step 4 or after it.
//
// If the worker dies, the row falls due when the lease ends, and the next worker makes it unknown. An unknown row
// falls due for lookups, or is listed for a person.
//
// Do inserts or finds the row and takes the lease in one transaction (DB.TakeKey). It then does steps 3 and 4
// itself, and leaves the hook to a worker. Confirm and Reject lock the row in the caller's transaction, and run the
// hook there. A local operation has no lease: its key, its work and its result share one transaction (DB.RunLocal).
//
// The files:
//
//   - store.go, spec.go, operation.go, local.go, key.go, errors.go, context.go: the API.
//   - pools.go: checks the schema, and that a pool cannot deadlock.
//   - intent.go, codec.go: check and encode what a caller asks for.
//   - result.go: turns a row into a caller's result or error.
//   - do.go: Do, and its wait for a result.
//   - caller_tx.go: Submit, Confirm and Reject, in a caller's transaction.
//   - cancel.go: Cancel.
//   - run.go: starts and stops the loops.
//   - workers.go, heartbeat.go, purge.go: one loop each.
//   - stepper.go: a worker without its loop, for package flowtest.
//   - job.go: what a worker does with one row: the budget, a lookup, a hook.
//   - call.go, lease.go: make and record one call, and renew its lease.
//   - gate.go: checks the database's history, and vouches for this process's leases.
//   - left_behind.go: users' code that ignores its context.
//   - outage.go: tracks this process's calls, and stores what they show about the target.
//   - hook_outage.go: shows an outage that the hook meets.
//   - usercode.go: runs Call, Lookup and OnResult.
//   - observer.go: logs, counts and traces.
//   - oncehttp/: the HTTP client transport, the idempotent server and the webhook receiver.

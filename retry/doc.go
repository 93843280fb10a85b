// Package retry decides whether and when failed work is tried again.
// The inbox and package once decide with it, and [Do] uses it alone.
//
// An error gets a [Verdict]: from a wrapper such as [Permanent], from a [Classifier] of yours, or
// from the built-in rules for PostgreSQL, HTTP and the network. A [Policy] turns the verdict into a
// wait or a reason to stop. A [Budget] limits the retries that one dependency gets from all callers.
//
// Invariant NoBlindRetry: work that may have happened is not tried again unless the caller
// declared it repeatable. A verdict describes the one step that failed, so the invariant holds for
// work with one side effect: a refused second call does not show that the first did nothing.
// net/http can resend a request unasked and then report only the second failure; the transport of
// package oncehttp prevents that.
//
// Every policy is bounded by attempts and by time. Backoff with its jitter never passes the cap,
// and no retry comes earlier than a Retry-After asked.
package retry

// Package oncestore holds the states of an operation, the transitions between them, and their SQL.
//
// The locking protocol is short: lock the operation's row, change the [Row] in memory, and save it
// in the same transaction. Every time in a Row is on the database's clock.
package oncestore

import "slices"

// State is the column postroom.operation.state.
type State string

// The states. None is the state before a row exists.
const (
	None            State = ""
	Received        State = "received"
	Processing      State = "processing"
	Succeeded       State = "succeeded"
	RetryableFailed State = "retryable_failed"
	PermanentFailed State = "permanent_failed"
	Unknown         State = "unknown"
)

// Final reports whether the operation has its result.
func (s State) Final() bool { return s == Succeeded || s == PermanentFailed }

// Actor is who makes a transition.
type Actor string

// The actors.
const (
	Caller     Actor = "caller"
	Worker     Actor = "worker"
	Reconciler Actor = "reconciler"
	Lookup     Actor = "lookup"
	Webhook    Actor = "webhook"
	Operator   Actor = "operator"
)

// Action is something that an operator can do to an operation.
type Action string

// The actions.
const (
	// ActionResolve records the result that a person found at the target.
	ActionResolve Action = "resolve"
	// ActionResend makes a call again that may have happened, or that only a person may repeat.
	ActionResend Action = "resend"
	// ActionReopen gives fresh attempts to an operation that is known not to have taken effect.
	ActionReopen Action = "reopen"
	// ActionDismiss takes a finished operation off the list for people, and leaves its state.
	ActionDismiss Action = "dismiss"
)

// A Transition is one permitted change of state.
type Transition struct {
	From, To State
	// By lists who may make it, apart from an operator.
	By []Actor
	// Actions lists how an operator may make it.
	Actions []Action
	When    string
}

func by(a ...Actor) []Actor     { return a }
func with(a ...Action) []Action { return a }

// Transitions is every change that [Row.Move] permits. The operator's actions and the manual's table come from it.
var Transitions = []Transition{
	{None, Received, by(Caller), nil, "The key is new."},
	{None, Unknown, by(Caller), nil, "The key has no record, and its task is older than the retention."},

	{Received, Processing, by(Worker), nil, "The claim commits."},
	{Received, RetryableFailed, by(Worker), nil, "The deadline has passed."},
	{Received, Unknown, by(Reconciler), nil, "A late worker reports a call that may have happened."},
	{Received, Succeeded, by(Lookup, Webhook, Reconciler), with(ActionResolve), "The effect turns out to have happened."},
	{Received, PermanentFailed, by(Webhook), with(ActionResolve), "It is rejected before the call, or a person calls it off."},

	{Processing, Succeeded, by(Worker, Lookup, Webhook, Reconciler), with(ActionResolve), "The target confirms the effect."},
	{Processing, PermanentFailed, by(Worker, Lookup, Webhook), with(ActionResolve), "The target rejects it, or the error is permanent and no attempt is in doubt."},
	{Processing, RetryableFailed, by(Worker), nil, "The call had no effect, or the target deduplicates."},
	{Processing, Unknown, by(Worker, Reconciler), nil, "The call may have happened, its lease expired, or an accepted call's result is overdue."},

	{RetryableFailed, Processing, by(Worker), nil, "The wait is over, the budget allows it, and repeating is still safe."},
	{RetryableFailed, Unknown, by(Worker, Reconciler), nil, "An attempt is in doubt, and the deduplication window or a limit has run out."},
	{RetryableFailed, Succeeded, by(Lookup, Webhook, Reconciler), with(ActionResolve), "An earlier attempt turns out to have happened."},
	{RetryableFailed, PermanentFailed, by(Webhook), with(ActionResolve), "The target rejects an earlier attempt, or a person calls it off."},
	{RetryableFailed, Received, nil, with(ActionResend, ActionReopen), "The retries had stopped for a person."},

	{Unknown, Succeeded, by(Lookup, Webhook, Reconciler), with(ActionResolve), "The effect is found."},
	{Unknown, PermanentFailed, by(Lookup, Webhook, Reconciler), with(ActionResolve), "The target's rejection is found, or a person finds no effect."},
	{Unknown, RetryableFailed, by(Lookup, Reconciler), nil, "The call is shown not to have happened, or the target deduplicates."},
	{Unknown, Received, nil, with(ActionResend), "A person decides to call again."},

	{PermanentFailed, Received, nil, with(ActionReopen), "The cause has been mended."},
	{PermanentFailed, Succeeded, nil, with(ActionResolve), "The target contradicted the failure."},
	{Succeeded, PermanentFailed, nil, with(ActionResolve), "The target contradicted the success."},
}

// Permitted reports whether actor may move an operation from one state to another.
func Permitted(from, to State, actor Actor) bool {
	return slices.ContainsFunc(Transitions, func(t Transition) bool {
		return t.From == from && t.To == to && (slices.Contains(t.By, actor) || actor == Operator && len(t.Actions) > 0)
	})
}

// Attention is why an operation needs a person: the column postroom.operation.attention.
type Attention string

// The reasons.
const (
	NeedsUnknown       Attention = "unknown"
	NeedsTooOld        Attention = "too_old"
	NeedsResend        Attention = "resend"
	NeedsLimit         Attention = "limit"
	NeedsReview        Attention = "review"
	NeedsFailed        Attention = "failed"
	NeedsOverdue       Attention = "overdue"
	NeedsBadInput      Attention = "bad_input"
	NeedsBadResult     Attention = "bad_result"
	NeedsHook          Attention = "hook_failed"
	NeedsContradiction Attention = "contradiction"
	NeedsRepeated      Attention = "repeated"
)

// Advice says what happened and what to do next.
func (a Attention) Advice() string { return advice[a] }

var advice = map[Attention]string{
	NeedsUnknown:       "The call may have happened. Look for it at the target, then resolve or resend.",
	NeedsTooOld:        "The task is older than the retention, so it may have run before. Look for it at the target, then resolve or resend.",
	NeedsResend:        "The call did not happen, and only a person may repeat it. Resend it, or resolve it as failed.",
	NeedsLimit:         "The attempts, the time, the deadline or the budget ran out, with no effect. Reopen it, or resolve it as failed.",
	NeedsReview:        "The error is one that a person must review, and the call may have happened. Look for it at the target, then resolve or resend.",
	NeedsFailed:        "It failed for good, and no caller or hook heard of that. Reopen or dismiss it.",
	NeedsOverdue:       "The call is still running long after its timeout. Restart its process, and make the call heed its context.",
	NeedsBadInput:      "The stored input no longer fits the operation's type. Deploy code that reads it, then reopen it.",
	NeedsBadResult:     "The call succeeded, but its result cannot be stored or read. Resolve it as succeeded, with a result of the operation's type.",
	NeedsHook:          "The result is stored, but the OnResult hook keeps failing or no worker has it. Mend the hook and resolve it again, or dismiss it.",
	NeedsContradiction: "The target or a late worker casts doubt on the stored result. Check at the target, then resolve or dismiss it.",
	NeedsRepeated:      "A second attempt for this key took effect too, or may have. Check at the target, undo one of the two, then dismiss it.",
}

// Causes: the column cause of postroom.operation and postroom.operation_event. A cause can also be
// a retry.Verdict's code, a retry.Stop, an [Action] or an [Attention].
const (
	CauseNotApplied    = "not_applied"
	CauseAmbiguous     = "ambiguous"
	CausePanic         = "panic"
	CauseRejected      = "rejected"
	CausePermanent     = "permanent"
	CauseAccepted      = "accepted"
	CauseReleased      = "released"
	CauseLeaseExpired  = "lease_expired"
	CauseResultOverdue = "result_overdue"
	CauseWindowClosed  = "dedup_window_closed"
	CauseDeduplicated  = "deduplicated"
	CauseNotFound      = "not_found"
	CauseLookupFailed  = "lookup_failed"
	CauseLateReport    = "late_report"
	CauseErased        = "erased"
)

package oncestore

import (
	"slices"

	"github.com/postroom/postroom/internal/state"
)

// None is the state before a row exists.
const None state.State = ""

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

// A Transition is one permitted change of state.
type Transition struct {
	From, To state.State
	// By lists who may make it, apart from an operator.
	By []Actor
	// Actions lists how an operator may make it.
	Actions []state.Action
	When    string
}

func by(a ...Actor) []Actor                 { return a }
func with(a ...state.Action) []state.Action { return a }

// Transitions is every change that [Row.Move] permits. The operator's actions and the manual's table come from it.
var Transitions = []Transition{
	{None, state.Received, by(Caller), nil, "The key is new."},
	{None, state.Unknown, by(Caller), nil, "The key has no record, and its task is older than the retention."},
	{None, state.PermanentFailed, by(Caller), nil, "It is cancelled before it is submitted."},

	{state.Received, state.Processing, by(Worker), nil, "The lease commits."},
	{state.Received, state.RetryableFailed, by(Worker), nil, "The deadline has passed."},
	{state.Received, state.Unknown, by(Reconciler), nil, "A late worker reports a call that may have happened, or lost history may hold one."},
	{state.Received, state.Succeeded, by(Lookup, Webhook, Reconciler), with(state.Resolve), "The effect turns out to have happened."},
	{state.Received, state.PermanentFailed, by(Caller, Webhook), with(state.Resolve), "It is cancelled or rejected before the call, or a person calls it off."},

	{state.Processing, state.Succeeded, by(Worker, Lookup, Webhook, Reconciler), with(state.Resolve), "The target confirms the effect."},
	{state.Processing, state.PermanentFailed, by(Worker, Lookup, Webhook), with(state.Resolve), "The target rejects it, or the error is permanent and no attempt is in doubt."},
	{state.Processing, state.RetryableFailed, by(Worker), nil, "The call had no effect, or the target deduplicates."},
	{state.Processing, state.Unknown, by(Worker, Reconciler), nil, "The call may have happened, its lease expired, or an accepted call's result is overdue."},

	{state.RetryableFailed, state.Processing, by(Worker), nil, "The wait is over, the budget allows it, and repeating is still safe."},
	{state.RetryableFailed, state.Unknown, by(Worker, Reconciler), nil, "An attempt is in doubt, and the deduplication window or a limit has run out; or lost history may hold a call."},
	{state.RetryableFailed, state.Succeeded, by(Lookup, Webhook, Reconciler), with(state.Resolve), "An earlier attempt turns out to have happened."},
	{state.RetryableFailed, state.PermanentFailed, by(Caller, Webhook), with(state.Resolve), "The target rejects an earlier attempt, it is cancelled before any, or a person calls it off."},
	{state.RetryableFailed, state.Received, nil, with(state.Resend, state.Clear, state.Reopen), "The retries had stopped for a person."},

	{state.Unknown, state.Succeeded, by(Lookup, Webhook, Reconciler), with(state.Resolve), "The effect is found."},
	{state.Unknown, state.PermanentFailed, by(Lookup, Webhook, Reconciler), with(state.Resolve), "The target's rejection is found, or a person finds no effect."},
	{state.Unknown, state.RetryableFailed, by(Lookup, Reconciler), nil, "The call is shown not to have happened, or the target deduplicates."},
	{state.Unknown, state.Received, nil, with(state.Resend, state.Clear), "A person decides to call again."},

	{state.PermanentFailed, state.Received, nil, with(state.Reopen), "The cause has been fixed."},
	{state.PermanentFailed, state.Succeeded, nil, with(state.Resolve), "The target contradicted the failure."},
	{state.Succeeded, state.PermanentFailed, nil, with(state.Resolve), "The target contradicted the success."},
}

// Permitted reports whether actor may move an operation from one state to another.
func Permitted(from, to state.State, actor Actor) bool {
	return slices.ContainsFunc(Transitions, func(t Transition) bool {
		return t.From == from && t.To == to && (slices.Contains(t.By, actor) || actor == Operator && len(t.Actions) > 0)
	})
}

// Causes: the column cause of postroom.operation and postroom.operation_event. A cause can also be
// a retry.Verdict's code, a retry.Stop, a state.Action or a state.Reason.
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
	CauseCancelled     = "cancelled_by_caller"
	CauseHistoryLost   = "history_lost"
	CauseErased        = "erased"
)

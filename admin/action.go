package admin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
)

// An Action is something that a person does, by the name that it has in the audit log.
type Action string

// The actions on cases. All but Correct and Resolve go through [Admin.Act].
const (
	// Redrive has a dead letter or a refused message tried again, or a message that waits for a retry tried now.
	Redrive Action = "redrive"
	// Correct is Redrive with another payload: [Admin.Correct].
	Correct Action = "correct"
	// Discard gives up on a parked or held message, and lets its key go on.
	Discard Action = "discard"
	// Resolve records the result that a person found at an operation's target: [Admin.Resolve].
	Resolve Action = "resolve"
	// Resend makes a call again that may have happened, or that only a person may repeat.
	Resend Action = "resend"
	// Reopen gives fresh attempts to an operation that is known not to have taken effect.
	Reopen Action = "reopen"
	// Dismiss takes a finished operation or a gap off the list for people.
	Dismiss Action = "dismiss"
	// Run makes a conflict's second input an operation of its own, and Refuse leaves it undone.
	Run    Action = "run"
	Refuse Action = "refuse"
	// Apply lets a flood's messages take effect, and Skip takes them for duplicates.
	Apply Action = "apply"
	Skip  Action = "skip"
)

// The other actions in the audit log.
const (
	actionPause  Action = "pause"
	actionResume Action = "resume"
	actionReplay Action = "replay"
	actionCancel Action = "cancel_replay"
	actionErase  Action = "erase"
)

// The bits of a table's flags.
const (
	flagErased = 1 << iota
	flagAccepted
	flagLocal
	flagInFlight
	flagReports
	flagHookDue
	flagDue         // a retry is running it, or is about to
	flagStale       // it arose, or its state changed, after the person looked
	flagTouched     // it was retried, or moved to another queue, after the person looked
	flagWasInFlight // it was when the person looked
)

// facts are all that decides which actions a case allows, so a dry run can count by them.
type facts struct {
	State  string
	Reason string
	Flags  int
}

func (f facts) has(flag int) bool { return f.Flags&flag != 0 }

// A request is an action and what else bears on whether it is allowed.
type request struct {
	action Action
	failed bool // the operation is to be resolved as failed
	// discard lets an erasure take messages that have not finished.
	discard bool
	// byDetail means that the filter picks by something that a retry or a move can change.
	byDetail bool
}

func (r request) restsOnAbsence() bool { return r.action == Resend || r.action == Reopen || r.failed }

// stale reports whether the preview may not have counted the case as it is now. A message can be given up
// although it has been retried since, or nobody could discard one that is retried every second.
func (r request) stale(f facts) bool {
	givesUp := r.action == Discard || r.action == actionErase
	return f.has(flagStale) || f.has(flagTouched) && (r.byDetail || !givesUp) || f.has(flagWasInFlight) && r.restsOnAbsence()
}

// obstacle says why a case does not allow r now, or returns "". The stores have the last word,
// under their locks.
func (t *table) obstacle(r request, f facts) string {
	if r.action == actionErase {
		return refuseErase(t.kind, r, f)
	}
	if !slices.Contains(t.actions, r.action) {
		return fmt.Sprintf("%s does not apply to %s", r.action, t.noun)
	}
	if why := t.refuse(r, f); why != "" {
		return why
	}
	if r.stale(f) {
		return changedSince
	}
	return ""
}

func (t *table) allowed(f facts) []Action {
	actions := []Action{}
	for _, a := range t.actions {
		if t.obstacle(request{action: a}, f) == "" {
			actions = append(actions, a)
		}
	}
	return actions
}

func refuseParked(r request, f facts) string {
	switch {
	case f.State == "applied" || f.State == "discarded":
		return "it has been " + f.State
	case r.action == Discard:
		return ""
	case f.State == "queued" && r.action == Redrive:
		return "it is queued, and runs when the first message of its key is settled"
	case f.has(flagDue):
		return "it is running, or about to"
	}
	return ""
}

func refuseHeld(r request, f facts) string {
	switch {
	case f.State == "published" || f.State == "discarded":
		return "it has been " + f.State
	case f.State != "refused" && r.action != Discard:
		return "it only waits, and is published without a redrive"
	}
	return ""
}

const mayBeInFlight = "a request may still be in flight; wait until the time that its case shows, then check the target again"

func refuseOperation(r request, f facts) string {
	allowed := oncestore.Allowed(&oncestore.Row{
		State: state.State(f.State), Attention: state.Reason(f.Reason),
		Accepted: f.has(flagAccepted), Local: f.has(flagLocal), Erased: f.has(flagErased),
	})
	switch {
	case len(allowed) == 0:
		return fmt.Sprintf("it is %s, and allows no action", f.State)
	case !slices.Contains(allowed, state.Action(r.action)):
		names := make([]string, len(allowed))
		for i, a := range allowed {
			names[i] = string(a)
		}
		return fmt.Sprintf("it is %s, and allows only %s", f.State, strings.Join(names, " or "))
	case r.restsOnAbsence() && f.has(flagInFlight):
		return mayBeInFlight
	case r.restsOnAbsence() && f.has(flagReports):
		return "a worker has just reported what became of its call; read its history"
	}
	return ""
}

func refuseDecision(r request, f facts) string {
	switch {
	case f.State != "undecided":
		return "it has been decided: " + f.State
	case r.action == Run && f.has(flagLocal):
		return "only its caller can run a local operation; have it use another key"
	case r.action == Run && f.has(flagErased):
		return "its input was erased"
	}
	return ""
}

package admin

import (
	"github.com/postroom/postroom/internal/state"
)

// An Action is something that a person does, by the name that it has in the audit log.
type Action string

// The actions on cases. All but Correct and Resolve go through [Admin.Act].
const (
	// Redrive has a dead letter or a refused message tried again, or a message that waits for a retry tried now.
	Redrive = Action(state.Redrive)
	// Correct is Redrive with another payload: [Admin.Correct].
	Correct = Action(state.Correct)
	// Discard gives up on a parked or held message, and lets its key go on.
	Discard = Action(state.Discard)
	// Resolve records the result that a person found at an operation's target: [Admin.Resolve].
	Resolve = Action(state.Resolve)
	// Resend makes a call again that may have happened, or that only a person may repeat.
	Resend = Action(state.Resend)
	// Clear resends operations that only a loss of history puts in doubt, and has that loss list no more of their name.
	// With a filter of nothing but All or a Reason, it lists no more of any name.
	Clear = Action(state.Clear)
	// Reopen gives fresh attempts to an operation that is known not to have taken effect.
	Reopen = Action(state.Reopen)
	// Dismiss takes a finished operation, a gap or ignored messages off the list for people.
	Dismiss = Action(state.Dismiss)
	// Run makes a conflict's second input an operation of its own, and Refuse leaves it undone.
	Run    = Action(state.Run)
	Refuse = Action(state.Refuse)
	// Apply lets a flood's messages, or ignored ones, take effect. Skip takes a flood's for duplicates.
	Apply = Action(state.Apply)
	Skip  = Action(state.Skip)
)

package console

import (
	"slices"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

// The actions that the console offers besides those on cases.
const (
	actionPause        = admin.Action(state.Pause)
	actionResume       = admin.Action(state.Resume)
	actionAdopt        = admin.Action(state.Adopt)
	actionRelease      = admin.Action(state.Release)
	actionCancelReplay = admin.Action(state.CancelReplay)
)

// offered reports whether the console can take an action. The others are left to the commands.
func offered(action admin.Action) bool {
	return action == actionPause || action == actionResume || action == actionCancelReplay ||
		slices.ContainsFunc(state.Kinds, func(kind state.KindInfo) bool { return slices.Contains(kind.Actions, state.Action(action)) })
}

// A button leads to the page that confirms an action.
type button struct {
	Action      admin.Action
	Label, Link string
	Primary     bool
}

// buttons offers those of actions that the user may take. pairs say what they act on.
func (r *request) buttons(actions []admin.Action, pairs ...string) (buttons []button) {
	for _, a := range actions {
		if !offered(a) || !r.canAct() || a == admin.Correct && r.hidden() {
			continue
		}
		buttons = append(buttons, button{Action: a, Label: actionInfo(a).Label, Link: link("confirm", append([]string{"action", string(a)}, pairs...)...)})
	}
	return buttons
}

// recommend makes the first button stand out, if it can neither lose nor repeat anything for these cases.
func recommend(buttons []button, cases ...admin.Case) {
	if len(buttons) > 0 && !actionInfo(buttons[0].Action).Risky {
		buttons[0].Primary = !slices.ContainsFunc(cases, func(c admin.Case) bool { return caution(c.Kind, c.Reason) != "" })
	}
}

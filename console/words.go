package console

import (
	"cmp"

	"github.com/postroom/postroom/admin"
)

// A badge is a state in words. Its tone is good, warn, bad, busy or empty.
type badge struct{ Label, Tone string }

var stateBadges = map[string]badge{
	"dead":             {"Dead letter", "bad"},
	"refused":          {"Refused by Kafka", "bad"},
	"permanent_failed": {"Failed for good", "bad"},
	"lost":             {"Lost", "bad"},
	"silent":           {"Silent", "bad"},
	"unknown":          {"Unknown", "warn"},
	"undecided":        {"Undecided", "warn"},
	"retryable_failed": {"Failed for now", "warn"},
	"retrying":         {"Due to run", "busy"},
	"waiting":          {"Waiting", "busy"},
	"received":         {"Received", "busy"},
	"processing":       {"Processing", "busy"},
	"enqueued":         {"Enqueued", "busy"},
	"applied":          {"Applied", "good"},
	"published":        {"Published", "good"},
	"succeeded":        {"Succeeded", "good"},
	"active":           {"Active", "good"},
	"ok":               {"OK", "good"},
	"warning":          {"Warning", "warn"},
	"fault":            {"Fault", "bad"},
	"unseen":           {"Not seen", ""},
	"run":              {"Decided: run", ""},
	"refuse":           {"Decided: refuse", ""},
	"apply":            {"Decided: apply", ""},
	"skip":             {"Decided: skip", ""},
}

func stateBadge(state string) badge { return cmp.Or(stateBadges[state], badge{Label: sentence(state)}) }

func eventTone(e admin.Event) string {
	switch {
	case e.Place == "person":
		return "busy"
	case e.What == "failed" || e.What == "conflict":
		return "warn"
	case stateBadges[e.What].Tone == "busy":
		return ""
	}
	return stateBadges[e.What].Tone
}

var kindNames = map[admin.Kind]string{
	admin.KindParked: "Parked message", admin.KindHeld: "Held message", admin.KindOperation: "Operation",
	admin.KindConflict: "Conflict", admin.KindFlood: "Paused partition", admin.KindGap: "Lost records",
}

func kindName(kind admin.Kind) string { return cmp.Or(kindNames[kind], sentence(string(kind))) }

// placeOf says what a case's name is the name of.
func placeOf(kind admin.Kind) string {
	switch kind {
	case admin.KindHeld:
		return "topic"
	case admin.KindOperation, admin.KindConflict:
		return "operation"
	}
	return "consumer"
}

var headlines = map[admin.Kind]map[string]string{
	admin.KindParked: {
		"permanent": "The handler refused it", "attempts": "Every attempt failed", "time_limit": "Its retries ran out of time",
		"deadline": "Its deadline passed", "budget": "The retry budget was empty", "undecodable": "Its payload cannot be read",
		"no_id": "It has no message id", "conflict": "One id, two messages", "too_old": "Too old to tell from a duplicate",
		"crashed": "It crashed its process",
	},
	admin.KindHeld: {"too_large": "Too large for Kafka", "invalid": "Kafka found it invalid"},
	admin.KindOperation: {
		"unknown": "The outcome is unknown", "too_old": "Too old to tell from a repeat", "resend": "Only a person may resend it",
		"limit": "It reached its limit", "review": "Its error needs review", "failed": "It failed, and nobody heard",
		"overdue": "The call has not returned", "bad_input": "Its input cannot be read", "bad_result": "Its result cannot be stored",
		"hook_failed": "Its result hook keeps failing", "contradiction": "Its result is in doubt", "repeated": "It may have happened twice",
	},
	admin.KindConflict: {"conflict": "One key, two inputs"},
	admin.KindFlood:    {"too_old": "A partition is paused by old messages"},
	admin.KindGap:      {"lost": "Kafka removed unread records"},
}

// headline says in a few words why a person is needed.
func headline(kind admin.Kind, reason string) string {
	return cmp.Or(headlines[kind][reason], sentence(reason), kindName(kind))
}

// The actions that are not on cases.
const (
	actionPause        admin.Action = "pause"
	actionResume       admin.Action = "resume"
	actionCancelReplay admin.Action = "cancel_replay"
)

// A wording is how the console speaks of an action.
type wording struct {
	Name, Done string
	Effect     string // what follows, for the page that asks to confirm
	Grave      bool   // it loses something, or may do something twice
}

var wordings = map[admin.Action]wording{
	admin.Redrive: {"Redrive", "Redriven", "Each message is tried again, with fresh attempts. Once it goes through, those behind it follow in order.", false},
	admin.Correct: {"Correct and redrive", "Corrected and redriven", "The message is tried again with the payload below. The original is kept.", false},
	admin.Discard: {"Discard", "Discarded", "A discarded message never takes effect, and those behind it go on without it. This cannot be undone.", true},
	admin.Resolve: {"Resolve", "Resolved", "This records what you found at the target, and makes no call. Whatever waits for the operation goes on with that result.", false},
	admin.Resend:  {"Resend", "Resent", "The call is made again. If an earlier one did take effect and the target does not drop repeats, it happens twice: check at the target first.", true},
	admin.Reopen:  {"Reopen", "Reopened", "The operation gets fresh attempts, and a worker makes the call.", false},
	admin.Dismiss: {"Dismiss", "Dismissed", "It leaves the queue. Nothing else changes.", false},
	admin.Run:     {"Run the second input", "Set to run", "The second input runs as an operation of its own, under a new key, as well as the first.", true},
	admin.Refuse:  {"Refuse the second input", "Refused", "The second input never runs. The first stands.", false},
	admin.Apply:   {"Apply the messages", "Set to apply", "The old messages take effect. Any that were applied before are applied again.", true},
	admin.Skip:    {"Skip the messages", "Set to skip", "The old messages are taken for duplicates. Any that were never applied stay so.", true},

	actionPause:        {"Pause", "Paused", "Its messages wait, in order, until someone resumes it. A long pause can outlast a topic's retention.", false},
	actionResume:       {"Resume", "Resumed", "Its messages flow again, in order.", false},
	actionCancelReplay: {"Cancel", "Cancelled", "The replay stops. What it has applied stays applied.", true},
}

// actionName is for the audit log, which has actions that only the commands offer.
func actionName(action admin.Action) string { return sentence(string(action)) }

// A button leads to the page that confirms an action.
type button struct {
	Action      admin.Action
	Label, Link string
	Primary     bool
}

// buttons offers those of actions that the user may take. pairs say what they act on.
func (r *request) buttons(actions []admin.Action, pairs ...string) (buttons []button) {
	for _, a := range actions {
		w, known := wordings[a]
		if !known || !r.canAct() || a == admin.Correct && r.hidden() {
			continue
		}
		buttons = append(buttons, button{a, w.Name, link("confirm", append([]string{"action", string(a)}, pairs...)...), len(buttons) == 0 && !w.Grave})
	}
	return buttons
}

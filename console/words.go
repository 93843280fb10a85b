package console

import (
	"strings"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

// This file gives the templates the wording of package state.

// otherBadges are for what is not a case: a relay, a finding, and a message that is on its way.
var otherBadges = map[state.State]state.Info{
	"active":   {Label: "Active", Tone: state.Good},
	"standby":  {Label: "Standby"},
	"silent":   {Label: "Silent", Tone: state.Bad},
	"ok":       {Label: "OK", Tone: state.Good},
	"warning":  {Label: "Warning", Tone: state.Warn},
	"fault":    {Label: "Fault", Tone: state.Bad},
	"enqueued": {Label: "Enqueued", Tone: state.Busy},
	"unseen":   {Label: "Not seen"},
}

func stateBadge(code string) state.Info {
	if info, found := otherBadges[state.State(code)]; found {
		return info
	}
	return state.State(code).Info()
}

func eventTone(e admin.Event) state.Tone {
	switch tone := stateBadge(e.What).Tone; {
	case e.Place == "person":
		return state.Busy
	case e.What == "failed" || e.What == "conflict":
		return state.Warn
	case tone != state.Busy:
		return tone
	}
	return state.Neutral
}

func kindName(kind admin.Kind) string { return state.Kind(kind).Info().Label }

// placeOf says what a case's name is the name of.
func placeOf(kind admin.Kind) string { return state.Kind(kind).Info().NamedBy }

// caution says why a redrive for that reason may take effect twice, if it may.
func caution(kind admin.Kind, reason string) string {
	return state.Kind(kind).Reason(state.Reason(reason)).Caution
}

// messageCause puts into words the code, such as "[net:dial]", with which a message's cause may begin.
func messageCause(cause string) string {
	code, rest, found := strings.Cut(cause, "] ")
	if code, coded := strings.CutPrefix(code, "["); coded && found && !strings.Contains(code, " ") {
		return rest + " (" + state.Cause(code) + ")"
	}
	return cause
}

// auditFacts puts an entry's detail into words.
func auditFacts(e admin.Entry) (facts []field) {
	for _, name := range sortedKeys(e.Detail) {
		value := e.Detail[name]
		switch name {
		case "behind", "offsets":
			continue
		case "behind_count":
			name = "messages behind it"
		case "was":
			value = strings.ToLower(stateBadge(value).Label)
		case "reason":
			value = strings.ReplaceAll(value, "_", " ")
		}
		facts = append(facts, field{strings.ReplaceAll(name, "_", " "), value})
	}
	return facts
}

func actionInfo(action admin.Action) state.ActionInfo { return state.Action(action).Info() }

// actionName is the short name by which the audit log shows an action.
func actionName(action admin.Action) string { return sentence(string(action)) }

package state

import (
	"cmp"
	"strings"
)

// A Reason is why a case needs a person, or why it waits. Its meaning depends on the case's [Kind].
type Reason string

// ReasonInfo describes a [Reason] of one kind of case.
type ReasonInfo struct {
	Code Reason
	// Headline says in a few words what happened.
	Headline string
	// Advice says what happened and what to do next.
	Advice string
	// Caution, if set, says why a redrive may take effect twice.
	Caution string
	// Passes means that the case goes on by itself once the cause is fixed.
	Passes bool
}

// Reason describes one of k's reasons. One that only a later release knows gets its code as its headline.
func (k Kind) Reason(code Reason) ReasonInfo {
	kind := k.Info()
	for _, info := range kind.Reasons {
		if info.Code == code {
			return info
		}
	}
	return ReasonInfo{Code: code, Headline: cmp.Or(Sentence(code), kind.Label), Advice: "Open the case to see its error and the actions that it allows."}
}

// Explain is [Kind.Reason] for a case whose cause is known, which can tell more.
func (k Kind) Explain(code Reason, cause string) ReasonInfo {
	if k == KindParked && code == DeadUndecodable && strings.Contains(cause, NoHandler+" for type ") {
		return ReasonInfo{Code: code, Headline: "It has no handler",
			Advice: "No replica of the consumer has a handler for its type. Deploy one and redrive it, or discard it."}
	}
	return k.Reason(code)
}

// ReasonCodes returns the code of each of k's reasons.
func (k Kind) ReasonCodes() (codes []string) {
	for _, reason := range k.Info().Reasons {
		codes = append(codes, string(reason.Code))
	}
	return codes
}

package state

// A Kind is a sort of case: something that needs a person, or might.
type Kind string

// The kinds.
const (
	KindParked    Kind = "parked"
	KindHeld      Kind = "held"
	KindOperation Kind = "operation"
	KindConflict  Kind = "conflict"
	KindFlood     Kind = "flood"
	KindGap       Kind = "gap"
	KindIgnored   Kind = "ignored"
)

// KindInfo describes a [Kind].
type KindInfo struct {
	Code  Kind
	Label string
	// Noun names one case in a sentence, and AlertNoun one that needs a person, without its article.
	Noun, AlertNoun string
	// NamedBy says what a case's name is the name of.
	NamedBy string
	States  []State
	Reasons []ReasonInfo
	Actions []Action
}

// Kinds has every kind, in the order in which they are listed.
var Kinds = []KindInfo{
	{KindParked, "Parked message", "a parked message", "dead letter", "consumer",
		[]State{Dead, Retrying, Waiting, Queued, Applied, Discarded},
		deadLetterReasons, []Action{Redrive, Correct, Discard}},
	{KindHeld, "Held message", "a held message", "refused message", "topic",
		[]State{Refused, Waiting, Published, Discarded},
		holdReasons, []Action{Redrive, Correct, Discard}},
	{KindOperation, "Operation", "an operation", "operation", "operation",
		[]State{Received, Processing, Succeeded, RetryableFailed, PermanentFailed, Unknown},
		operationReasons, []Action{Resolve, Resend, Clear, Reopen, Dismiss}},
	{KindConflict, "Conflict", "a conflict", "conflict", "operation",
		[]State{Undecided, DecidedRun, DecidedRefuse},
		conflictReasons, []Action{Refuse, Run}},
	{KindFlood, "Paused partition", "a flood", "flood", "consumer",
		[]State{Undecided, DecidedApply, DecidedSkip},
		floodReasons, []Action{Skip, Apply}},
	{KindGap, "Lost records", "a gap", "gap", "consumer", []State{Lost}, gapReasons, []Action{Dismiss}},
	{KindIgnored, "Ignored messages", "a type of ignored messages", "ignored type", "consumer", []State{Undecided}, ignoredReasons, []Action{Apply, Dismiss}},
}

// Info describes k. A kind that only a later release knows gets its code as its label.
func (k Kind) Info() KindInfo {
	for _, info := range Kinds {
		if info.Code == k {
			return info
		}
	}
	return KindInfo{Code: k, Label: Sentence(k)}
}

// KindCodes returns the code of every kind.
func KindCodes() (codes []string) {
	for _, kind := range Kinds {
		codes = append(codes, string(kind.Code))
	}
	return codes
}

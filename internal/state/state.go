package state

import "strings"

// A State is where a case stands. [Kinds] says which kinds have which.
type State string

// The states.
const (
	Dead      State = "dead"
	Retrying  State = "retrying"
	Waiting   State = "waiting"
	Queued    State = "queued"
	Applied   State = "applied"
	Discarded State = "discarded"

	Refused   State = "refused"
	Published State = "published"

	Received        State = "received"
	Processing      State = "processing"
	Succeeded       State = "succeeded"
	RetryableFailed State = "retryable_failed"
	PermanentFailed State = "permanent_failed"
	Unknown         State = "unknown"

	Undecided     State = "undecided"
	DecidedRun    State = "run"
	DecidedRefuse State = "refuse"
	DecidedApply  State = "apply"
	DecidedSkip   State = "skip"

	Lost State = "lost"
)

// Final reports whether an operation in this state has its result.
func (s State) Final() bool { return s == Succeeded || s == PermanentFailed }

// Closed reports whether a case of any kind in this state has finished.
func (s State) Closed() bool {
	switch s {
	case Applied, Discarded, Published, DecidedRun, DecidedRefuse, DecidedApply, DecidedSkip:
		return true
	}
	return s.Final()
}

// A Tone is how a state should strike the reader.
type Tone string

// The tones.
const (
	Neutral Tone = ""
	Good    Tone = "good"
	Busy    Tone = "busy"
	Warn    Tone = "warn"
	Bad     Tone = "bad"
)

// Info describes a [State].
type Info struct {
	Code  State
	Label string
	Tone  Tone
}

// States has every state.
var States = []Info{
	{Dead, "Dead letter", Bad},
	{Retrying, "Due to run", Busy},
	{Waiting, "Waiting", Busy},
	{Queued, "Queued", Neutral},
	{Applied, "Applied", Good},
	{Discarded, "Discarded", Neutral},
	{Refused, "Refused by Kafka", Bad},
	{Published, "Published", Good},
	{Received, "Received", Busy},
	{Processing, "Processing", Busy},
	{Succeeded, "Succeeded", Good},
	{RetryableFailed, "Failed for now", Warn},
	{PermanentFailed, "Failed for good", Bad},
	{Unknown, "Unknown", Warn},
	{Undecided, "Undecided", Warn},
	{DecidedRun, "Decided: run", Neutral},
	{DecidedRefuse, "Decided: refuse", Neutral},
	{DecidedApply, "Decided: apply", Neutral},
	{DecidedSkip, "Decided: skip", Neutral},
	{Lost, "Lost", Bad},
}

// Info describes s. A state that only a later release knows gets its code as its label.
func (s State) Info() Info {
	for _, info := range States {
		if info.Code == s {
			return info
		}
	}
	return Info{Code: s, Label: Sentence(s)}
}

// StateCodes returns the code of every state.
func StateCodes() (codes []string) {
	for _, info := range States {
		codes = append(codes, string(info.Code))
	}
	return codes
}

// Sentence turns a code such as "time_limit" into "Time limit".
func Sentence[Code ~string](code Code) string {
	words := strings.ReplaceAll(string(code), "_", " ")
	first := min(len(words), 1)
	return strings.ToUpper(words[:first]) + words[first:]
}

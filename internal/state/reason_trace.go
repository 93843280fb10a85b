package state

// A TraceReason is why a traced message is not further on, where no case says.
type TraceReason string

// The reasons.
const (
	TraceNoRelay     TraceReason = "no_relay"
	TraceUnpublished TraceReason = "unpublished"
	TracePaused      TraceReason = "paused"
	TraceStopped     TraceReason = "stopped"
	TraceFault       TraceReason = "fault"
	TraceLagging     TraceReason = "lagging"
	TraceBehind      TraceReason = "behind"
	TraceNoHandler   TraceReason = "no_handler"
	TraceIgnored     TraceReason = "ignored"
	TraceBeforeStart TraceReason = "before_start"
	TraceExpired     TraceReason = "expired"
	TraceNotKnown    TraceReason = "not_known"
)

// The states of a traced message that no case has.
const (
	Committed = "committed"
	Enqueued  = "enqueued"
	Scheduled = "scheduled"
	Imported  = "imported"
	Unseen    = "unseen"
)

var traceReasons = map[TraceReason]Info{
	TraceNoRelay:     {Label: "Waiting: no relay", Tone: Bad},
	TraceUnpublished: {Label: "Not yet", Tone: Neutral},
	TracePaused:      {Label: "Waiting: paused", Tone: Warn},
	TraceStopped:     {Label: "Waiting: stopped", Tone: Bad},
	TraceFault:       {Label: "Waiting: fault", Tone: Bad},
	TraceLagging:     {Label: "Waiting: lagging", Tone: Busy},
	TraceBehind:      {Label: "Waiting: behind", Tone: Warn},
	TraceNoHandler:   {Label: "No handler", Tone: Neutral},
	TraceIgnored:     {Label: "Ignored", Tone: Neutral},
	TraceBeforeStart: {Label: "Before its start", Tone: Neutral},
	TraceExpired:     {Label: "No longer known", Tone: Neutral},
	TraceNotKnown:    {Label: "Not known", Tone: Warn},
}

// StepInfo describes a step of a trace by its reason, or else by its state.
func StepInfo(s State, r TraceReason) Info {
	info, found := traceReasons[r]
	if !found {
		info = s.Info()
	}
	switch info.Code = s; {
	case found:
	case s == Committed:
		info.Tone = Good
	case s == Enqueued, s == Scheduled:
		info.Tone = Busy
	}
	return info
}

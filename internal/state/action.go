package state

// An Action is something that a person does, by the name that it has in the audit log.
type Action string

// The actions. [Kinds] says which of them apply to which cases.
const (
	Redrive Action = "redrive"
	Correct Action = "correct"
	Discard Action = "discard"
	Resolve Action = "resolve"
	Resend  Action = "resend"
	Clear   Action = "clear"
	Reopen  Action = "reopen"
	Dismiss Action = "dismiss"
	Run     Action = "run"
	Refuse  Action = "refuse"
	Apply   Action = "apply"
	Skip    Action = "skip"

	Pause        Action = "pause"
	Resume       Action = "resume"
	Replay       Action = "replay"
	CancelReplay Action = "cancel_replay"
	Erase        Action = "erase"
	// Reposition is a consumer's own entry, and no person's action.
	Reposition Action = "reposition"

	Adopt            Action = "adopt"
	Release          Action = "release"
	DeclareFailovers Action = "failovers"
)

// ActionInfo describes an [Action].
type ActionInfo struct {
	Code Action
	// Label is an imperative, and Done says that it happened.
	Label, Done string
	// Effect says what follows, for whoever is asked to confirm.
	Effect string
	// Risky means that it loses something, or may do something twice.
	Risky bool
}

// Actions has every action.
var Actions = []ActionInfo{
	{Code: Redrive, Label: "Redrive", Done: "Redriven",
		Effect: "Each message is tried again, with fresh attempts. Once it goes through, those behind it follow in order."},
	{Code: Correct, Label: "Correct and redrive", Done: "Corrected and redriven",
		Effect: "The message is tried again with the payload below. The original is kept."},
	{Code: Discard, Label: "Discard", Done: "Discarded", Risky: true,
		Effect: "A discarded message never takes effect, and those behind it go on without it. This cannot be undone."},
	{Code: Resolve, Label: "Resolve", Done: "Resolved",
		Effect: "This records what you found at the target, and makes no call. Whatever waits for the operation goes on with that result."},
	{Code: Resend, Label: "Resend", Done: "Set to be resent", Risky: true,
		Effect: "The call is made again. If an earlier one did take effect and the target does not drop repeats, it happens twice: check at the target first."},
	{Code: Clear, Label: "Clear the loss", Done: "Cleared to be called", Risky: true,
		Effect: "The call is made, and the same loss of history lists no more operations of this name: those without a lookup are called unasked. " +
			"If you chose all, or chose by reason alone, that goes for every name. A call that the lost history made happens twice: check at the target first."},
	{Code: Reopen, Label: "Reopen", Done: "Reopened",
		Effect: "The operation gets fresh attempts, and a worker makes the call."},
	{Code: Dismiss, Label: "Dismiss", Done: "Dismissed",
		Effect: "It leaves the queue. Nothing else changes."},
	{Code: Run, Label: "Run the second input", Done: "Set to run", Risky: true,
		Effect: "The second input runs as an operation of its own, under a new key, as well as the first."},
	{Code: Refuse, Label: "Refuse the second input", Done: "Refused",
		Effect: "The second input never runs. The first stands."},
	{Code: Apply, Label: "Apply the messages", Done: "Set to be applied", Risky: true,
		Effect: "The messages take effect, after any newer ones that their keys have had. In a flood, any that were applied before are applied again."},
	{Code: Skip, Label: "Skip the messages", Done: "Set to be skipped", Risky: true,
		Effect: "The old messages are taken for duplicates. Any that were never applied stay so."},

	{Code: Pause, Label: "Pause", Done: "Paused",
		Effect: "Its messages wait, in order, until someone resumes it. A long pause can outlast a topic's retention."},
	{Code: Resume, Label: "Resume", Done: "Resumed",
		Effect: "Its messages flow again, in order."},
	{Code: Replay, Label: "Replay", Done: "Replay requested", Risky: true,
		Effect: "The consumer reads the records again, and applies those that it missed, or all of them if asked."},
	{Code: CancelReplay, Label: "Cancel", Done: "Cancelled", Risky: true,
		Effect: "The replay stops. What it has applied stays applied."},
	{Code: Erase, Label: "Erase", Done: "Erased", Risky: true,
		Effect: "The content is removed from the database. This cannot be undone."},
	{Code: Reposition, Label: "Reposition", Done: "Repositioned",
		Effect: "The consumer reads a partition from another offset than the one at which it stopped."},

	{Code: Adopt, Label: "Adopt", Done: "Adopted", Risky: true,
		Effect: "The relay, the consumers and the workers go on in this database."},
	{Code: Release, Label: "Release", Done: "Released", Risky: true,
		Effect: "Each message is published at its own time, or at once if that has passed."},
	{Code: DeclareFailovers, Label: "Declare", Done: "Declared", Risky: true,
		Effect: "While failovers are declared lossless, no failover waits for workers to show that nothing was lost."},
}

// Info describes a. An action that only a later release knows gets its code as its label.
func (a Action) Info() ActionInfo {
	for _, info := range Actions {
		if info.Code == a {
			return info
		}
	}
	return ActionInfo{Code: a, Label: Sentence(a), Done: Sentence(a)}
}

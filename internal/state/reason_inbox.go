package state

// Why a parked message is a dead letter.
const (
	DeadPermanent   Reason = "permanent"
	DeadAttempts    Reason = "attempts"
	DeadTimeLimit   Reason = "time_limit"
	DeadDeadline    Reason = "deadline"
	DeadBudget      Reason = "budget"
	DeadUndecodable Reason = "undecodable"
	DeadNoID        Reason = "no_id"
	DeadConflict    Reason = "conflict"
	DeadTooOld      Reason = "too_old"
	DeadCrashed     Reason = "crashed"
	DeadCopied      Reason = "copied"
)

var deadLetterReasons = []ReasonInfo{
	{Code: DeadPermanent, Headline: "The handler refused it",
		Advice: "The handler said that trying again would not help. Fix the cause and redrive it, correct its payload, or discard it."},
	{Code: DeadAttempts, Headline: "Every attempt failed",
		Advice: "Every attempt failed. Fix the cause and redrive it, or discard it."},
	{Code: DeadTimeLimit, Headline: "Its retries ran out of time",
		Advice: "It kept failing until the policy's time ran out. Fix the cause and redrive it, or discard it."},
	{Code: DeadDeadline, Headline: "Its deadline passed",
		Advice: "Its business deadline passed. Redrive it if it is still wanted, or discard it."},
	{Code: DeadBudget, Headline: "The retry budget was empty",
		Advice: "The retry budget was empty. Redrive it when the dependency has recovered."},
	{Code: DeadUndecodable, Headline: "Its payload cannot be read",
		Advice: "Its payload does not fit the handler's type. Deploy code that reads it and redrive it, correct its payload, or discard it."},
	{Code: DeadNoID, Headline: "It has no message id",
		Advice: "It has no message id, so a repeat cannot be recognised. Redrive it to apply it, or discard it; and have the producer set an id."},
	{Code: DeadConflict, Headline: "One id, two messages",
		Advice:  "Another message had its id before. Compare the two. Discard this one if it is a repeat, and redrive it only if both should take effect.",
		Caution: "Another message had its id before, so a redrive is a second effect for that id."},
	{Code: DeadTooOld, Headline: "Too old to tell from a duplicate",
		Advice:  "It is older than what the inbox remembers. Redrive it if it was never applied, or else discard it.",
		Caution: "It may have been applied before the inbox forgot it. If so, a redrive applies it twice."},
	{Code: DeadCrashed, Headline: "It crashed its process",
		Advice: "The process died each time that it ran. Fix the handler and redrive it, or discard it."},
	{Code: DeadCopied, Headline: "It belongs to the original database",
		Advice:  "It was parked when this database was copied. Leave it, discard it, or redrive it to apply it here too.",
		Caution: "The original database has it too, so a redrive applies it in both."},
}

// FloodTooOld is why a partition is paused.
const FloodTooOld Reason = "too_old"

var floodReasons = []ReasonInfo{
	{Code: FloodTooOld, Headline: "A partition is paused by old messages",
		Advice: "Many messages are older than what the inbox remembers, as after offsets were rewound, so the partition is paused. " +
			"Skip them if they were applied before, or else apply them. Either also settles the partition's too-old dead letters."},
}

// LateHandler is why ignored messages need a person.
const LateHandler Reason = "late_handler"

var ignoredReasons = []ReasonInfo{
	{Code: LateHandler, Headline: "Its handler came late",
		Advice: "The consumer ignored these messages before it had a handler for their type. Apply them, which reads them from Kafka again, " +
			"or dismiss this. They take effect after any newer messages of their keys."},
}

// GapLost is why a consumer never read some offsets.
const GapLost Reason = "lost"

var gapReasons = []ReasonInfo{
	{Code: GapLost, Headline: "Kafka removed unread records",
		Advice: "Kafka's retention removed records before the consumer read them. Have the producer send them again if they matter, " +
			"lengthen the topic's retention, and dismiss this."},
}

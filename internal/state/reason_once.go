package state

// Why an operation needs a person.
const (
	OperationUnknown       Reason = "unknown"
	OperationTooOld        Reason = "too_old"
	OperationHistoryLost   Reason = "history_lost"
	OperationResend        Reason = "resend"
	OperationLimit         Reason = "limit"
	OperationReview        Reason = "review"
	OperationFailed        Reason = "failed"
	OperationOverdue       Reason = "overdue"
	OperationBadInput      Reason = "bad_input"
	OperationBadResult     Reason = "bad_result"
	OperationHookFailed    Reason = "hook_failed"
	OperationContradiction Reason = "contradiction"
	OperationRepeated      Reason = "repeated"
	OperationCopied        Reason = "copied"
)

var operationReasons = []ReasonInfo{
	{Code: OperationUnknown, Headline: "The outcome is unknown",
		Advice: "The call may have happened. Look for it at the target, then resolve or resend."},
	{Code: OperationTooOld, Headline: "Too old to tell from a repeat",
		Advice: "The task is older than the retention, so it may have run before. Look for it at the target, then resolve or resend."},
	{Code: OperationHistoryLost, Headline: "It may have been called in lost history",
		Advice: "A restore or a failover lost commits, so the call may have happened. Resolve those that the target has, then clear the rest together."},
	{Code: OperationResend, Headline: "Only a person may resend it",
		Advice: "The call did not happen, and only a person may repeat it. Resend it, or resolve it as failed."},
	{Code: OperationLimit, Headline: "It reached its limit",
		Advice: "The attempts, the time, the deadline or the budget ran out, with no effect. Reopen it, or resolve it as failed."},
	{Code: OperationReview, Headline: "Its error needs review",
		Advice: "The error is one that a person must review, and the call may have happened. Look for it at the target, then resolve or resend."},
	{Code: OperationFailed, Headline: "It failed, and nobody heard",
		Advice: "It failed for good, and no caller or hook heard of that. Reopen or dismiss it."},
	{Code: OperationOverdue, Headline: "The call has not returned",
		Advice: "The call is still running long after its timeout. Restart its process, and make the call heed its context."},
	{Code: OperationBadInput, Headline: "Its input cannot be read",
		Advice: "The stored input no longer fits the operation's type. Deploy code that reads it, then reopen it."},
	{Code: OperationBadResult, Headline: "Its result cannot be stored",
		Advice: "The call succeeded, but its result cannot be stored or read. Resolve it as succeeded, with a result of the operation's type."},
	{Code: OperationHookFailed, Headline: "Its result hook keeps failing",
		Advice: "The result is stored, but the OnResult hook keeps failing or no worker has it. Fix the hook and resolve it again, or dismiss it."},
	{Code: OperationContradiction, Headline: "Its result is in doubt",
		Advice: "The target or a late worker casts doubt on the stored result. Check at the target, then resolve or dismiss it."},
	{Code: OperationCopied, Headline: "It belongs to the original database",
		Advice: "It had work left when this database was copied, and the original does that. Leave it or resolve it. Resend it only to a target of this copy's own."},
	{Code: OperationRepeated, Headline: "It may have happened twice",
		Advice: "A second attempt for this key took effect too, or may have. Check at the target, undo one of the two, then dismiss it."},
}

// ConflictInput is why a request for an operation was refused.
const ConflictInput Reason = "conflict"

var conflictReasons = []ReasonInfo{
	{Code: ConflictInput, Headline: "One key, two inputs",
		Advice: "The key came again with another input. Compare the two, then refuse the second, or run it as an operation of its own."},
}

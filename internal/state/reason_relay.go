package state

// Why the relay holds a message.
const (
	HeldTooLarge     Reason = "too_large"
	HeldInvalid      Reason = "invalid"
	HeldBehind       Reason = "behind"
	HeldMissingTopic Reason = "missing_topic"
	HeldForbidden    Reason = "forbidden"
	HeldUnavailable  Reason = "unavailable"
	HeldQuota        Reason = "quota" // only a topic waits for this; its messages stay in the outbox
	HeldPaused       Reason = "paused"
	HeldFlood        Reason = "flood"
	HeldRestored     Reason = "restored"
)

var holdReasons = []ReasonInfo{
	{Code: HeldTooLarge, Headline: "Too large for Kafka",
		Advice: "Kafka refused the message as too large. Raise the topic's max.message.bytes, or the limit that the error names, and redrive it, correct its payload, or discard it."},
	{Code: HeldInvalid, Headline: "Kafka found it invalid",
		Advice: "Kafka refused the message as invalid, as a compacted topic does one without a key. Fix the topic and redrive it, or discard it."},
	{Code: HeldRestored, Headline: "Held after a restore",
		Advice: "It was pending at the backup, and may have been published or discarded since. Redrive it, as inboxes drop a repeat, or discard it."},
	{Code: HeldBehind, Passes: true, Headline: "Behind a refused message",
		Advice: "Redrive or discard the first message of its key; this one then follows by itself."},
	{Code: HeldMissingTopic, Passes: true, Headline: "Its topic does not exist",
		Advice: "Create the topic; its messages then follow by themselves, in order."},
	{Code: HeldForbidden, Passes: true, Headline: "The relay may not write to its topic",
		Advice: "Give the relay's Kafka user the Write and Describe permissions on the topic."},
	{Code: HeldUnavailable, Passes: true, Headline: "Its partition takes no writes",
		Advice: "Check the topic's leaders and in-sync replicas; the relay resumes by itself."},
	{Code: HeldQuota, Passes: true, Headline: "Kafka's quota slows the relay",
		Advice: "Raise the quota of the relay's Kafka user or client id, or compress; until then its messages leave at the quota's rate."},
	{Code: HeldPaused, Passes: true, Headline: "Its topic is paused",
		Advice: "Resume the topic; its messages then follow by themselves, in order."},
	{Code: HeldFlood, Passes: true, Headline: "Too many of its topic's messages are refused",
		Advice: "Fix what Kafka refuses, then redrive or discard the refused messages."},
}

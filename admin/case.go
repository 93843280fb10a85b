package admin

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/postroom/postroom/internal/state"
)

// A Kind is a sort of case.
type Kind string

// The kinds, in the order in which they are listed.
const (
	// KindParked is a message that a consumer put aside. Its states are dead (a dead letter, which needs
	// a person), retrying, waiting (for an operation), queued (behind its key), applied and discarded.
	KindParked Kind = "parked"
	// KindHeld is a message that the relay put aside. Its states are refused (by Kafka, which needs
	// a person), waiting, published and discarded.
	KindHeld Kind = "held"
	// KindOperation is a call to another system, in one of package once's states.
	KindOperation Kind = "operation"
	// KindConflict is another input that came with an operation's key. Its states are undecided, run and refuse.
	KindConflict Kind = "conflict"
	// KindFlood is a partition that is paused because many of its messages are older than what the inbox
	// remembers. Its states are undecided, apply and skip.
	KindFlood Kind = "flood"
	// KindGap is a stretch of a partition that Kafka removed before a consumer read it. Its state is lost.
	KindGap Kind = "gap"
)

// A Case is something that needs a person, or might.
type Case struct {
	// Ref names the case within its database, such as "parked:12" or "operation:charge@order:7".
	Ref  string `json:"ref"`
	Kind Kind   `json:"kind"`
	// Name is the consumer or the operation or, for a held message, the topic.
	Name  string `json:"name"`
	Topic string `json:"topic"`
	// ID is the message id or the operation's key.
	ID string `json:"id"`
	// Key is the first 1,024 bytes of the message's key.
	Key         Bytes  `json:"key"`
	Type        string `json:"type"`
	State       string `json:"state"`
	NeedsPerson bool   `json:"needs_person"`
	// Reason is a short code for why it needs a person, or last did, or waits.
	Reason string `json:"reason"`
	// Cause is what errors of one sort share, and Error the last error or response in full.
	Cause    string `json:"cause"`
	Error    string `json:"error"`
	Attempts int    `json:"attempts"`
	// Since is when it came to need a person, or else when it was put aside or last changed.
	Since time.Time `json:"since"`
	Owner string    `json:"owner"`
	// Reference is the target's id for an operation's effect, and Source the task that asked for it.
	Reference string `json:"reference"`
	Source    string `json:"source"`
	TraceID   string `json:"trace_id"`
	Erased    bool   `json:"erased"`
	// Group is the ID of its [Group] while it needs a person.
	Group string `json:"group"`
	// Actions are those allowed now.
	Actions []Action `json:"actions"`
}

// Redact clears users' content: the key and the text of errors.
func (c *Case) Redact() {
	c.Key, c.Error = nil, ""
	if c.Kind == KindParked {
		c.Cause = ""
	}
}

// A Group is the cases of one kind and name that need a person for one cause.
type Group struct {
	// ID stays the same for as long as the cause does. It holds none of the cause's text.
	ID     string `json:"id"`
	Kind   Kind   `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
	Cause  string `json:"cause"`
	// Advice says what happened and what to do next.
	Advice string    `json:"advice"`
	Count  int64     `json:"count"`
	Oldest time.Time `json:"oldest"`
	Newest time.Time `json:"newest"`
	// Actions are those that suit the cause. A dry run tells how many of the cases allow one.
	Actions []Action `json:"actions"`
}

// Redact clears users' content: a cause that comes from the text of errors.
func (g *Group) Redact() {
	if g.Kind == KindParked {
		g.Cause = ""
	}
}

// groupID must agree with findGroup.
func groupID(kind Kind, name, reason, cause string) string {
	sum := sha256.Sum256([]byte(name + "\n" + reason + "\n" + cause))
	return string(kind) + "-" + hex.EncodeToString(sum[:6])
}

func advice(kind Kind, reason string) string {
	if kind == KindOperation {
		return state.KindOperation.Reason(state.Reason(reason)).Advice
	}
	if text, ok := advices[kind][reason]; ok {
		return text
	}
	return advices[kind][""]
}

var advices = map[Kind]map[string]string{
	KindParked: {
		"":            "The consumer gave up on the message. Mend the cause and redrive it, or discard it.",
		"permanent":   "The handler said that trying again would not help. Mend the cause and redrive it, correct its payload, or discard it.",
		"attempts":    "Every attempt failed. Mend the cause and redrive it, or discard it.",
		"time_limit":  "It kept failing until the policy's time ran out. Mend the cause and redrive it, or discard it.",
		"deadline":    "Its business deadline passed. Redrive it if it is still wanted, or discard it.",
		"budget":      "The retry budget was empty. Redrive it when the dependency has recovered.",
		"undecodable": "Its payload does not fit the handler's type. Deploy code that reads it and redrive it, correct its payload, or discard it.",
		"no_id":       "It has no message id, so a repeat cannot be recognised. Redrive it to apply it, or discard it; and have the producer set an id.",
		"conflict":    "Its id was seen before with another key, type or payload. Redrive it to apply this one too, or discard it.",
		"too_old":     "It is older than what the inbox remembers. Redrive it if it was never applied, or else discard it.",
		"crashed":     "The process died each time that it ran. Mend the handler and redrive it, or discard it.",
	},
	KindHeld: {
		"":          "Kafka refused the message. Mend the cause and redrive it, correct its payload, or discard it.",
		"too_large": "Kafka refused the message as too large. Raise the topic's max.message.bytes and redrive it, correct its payload, or discard it.",
		"invalid":   "Kafka refused the message as invalid, as a compacted topic does one without a key. Mend the topic and redrive it, or discard it.",
	},
	KindConflict: {"": "The key came again with another input. Compare the two, then refuse the second, or run it as an operation of its own."},
	KindFlood: {"": "Many messages are older than what the inbox remembers, as after offsets were rewound, so the partition is paused. " +
		"Skip them if they were applied before, or else apply them. Either also settles the partition's too-old dead letters."},
	KindGap: {"": "Kafka's retention removed records before the consumer read them. Have the producer send them again if they matter, " +
		"lengthen the topic's retention, and dismiss this."},
}

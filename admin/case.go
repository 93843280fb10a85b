package admin

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
)

// A Kind is a sort of case.
type Kind string

// The kinds, in the order in which they are listed.
const (
	// KindParked is a message that a consumer put aside. Its states are dead (a dead letter, which needs
	// a person), retrying, waiting (for an operation), queued (behind its key), applied and discarded.
	KindParked = Kind(state.KindParked)
	// KindHeld is a message that the relay put aside. Its states are refused (by Kafka, which needs
	// a person), waiting, published and discarded.
	KindHeld = Kind(state.KindHeld)
	// KindOperation is a call to another system, in one of package once's states.
	KindOperation = Kind(state.KindOperation)
	// KindConflict is another input that came with an operation's key. Its states are undecided, run and refuse.
	KindConflict = Kind(state.KindConflict)
	// KindFlood is a partition that is paused because many of its messages are older than what the inbox
	// remembers. Its states are undecided, apply and skip.
	KindFlood = Kind(state.KindFlood)
	// KindGap is a range of offsets that Kafka removed before a consumer read it. Its state is lost.
	KindGap = Kind(state.KindGap)
	// KindIgnored is the messages of one type that a consumer ignored before their handler was deployed. Its state is undecided.
	KindIgnored = Kind(state.KindIgnored)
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
	// Headline says in a few words what happened, and Advice also what to do next.
	Headline string    `json:"headline"`
	Advice   string    `json:"advice"`
	Count    int64     `json:"count"`
	Oldest   time.Time `json:"oldest"`
	Newest   time.Time `json:"newest"`
	// Actions are those that suit the cause. A dry run tells how many of the cases allow one.
	Actions []Action `json:"actions"`
}

// Redact clears users' content: a cause that comes from the text of errors.
func (g *Group) Redact() {
	if g.Kind == KindParked {
		g.Cause = ""
	}
}

func groupID(kind state.Kind, key cases.GroupKey) string { return string(kind) + "-" + key.Hash() }

func caseOf(r cases.Row) Case {
	c := Case{
		Ref: r.Ref.String(), Kind: Kind(r.Ref.Kind), Name: r.Name, Topic: r.Topic, ID: r.ID, Key: r.Key, Type: r.Type,
		State: string(r.State), NeedsPerson: r.NeedsPerson, Reason: string(r.Reason), Cause: r.Cause, Error: r.Error,
		Attempts: r.Attempts, Since: r.Since, Owner: r.Owner, Reference: r.Reference, Source: r.Source, TraceID: r.TraceID,
		Erased: r.Erased, Actions: allowedActions(r.Ref.Kind, r.Facts),
	}
	if c.NeedsPerson {
		c.Group = groupID(r.Ref.Kind, cases.GroupKey{Name: c.Name, Reason: c.Reason, Cause: c.Cause})
	}
	return c
}

func parseRef(s string) (cases.Ref, error) {
	if ref, ok := cases.ParseRef(s); ok && isText(s) {
		return ref, nil
	}
	return cases.Ref{}, invalidf("%q does not name a case; a ref looks like parked:12, held:7 or operation:NAME@KEY", s)
}

// Package relaydata holds the plain values that pass between the relay's planner and its store,
// so that the planner imports no database code.
package relaydata

import (
	"time"

	"github.com/postroom/postroom/internal/state"
)

// A Span is the sequence numbers from Lo to Hi, both included.
type Span struct{ Lo, Hi int64 }

// A Level says whether a held message waits for its topic, its partition or its key.
// It is stored in the column gate.
type Level string

// The levels, in the order in which a message passes them.
const (
	TopicLevel     Level = "topic"
	PartitionLevel Level = "partition"
	KeyLevel       Level = "key"
)

// A Queue names the held messages that wait for one topic, partition or key.
type Queue struct {
	Topic string
	Level Level
	// Slot is the partition's number, a hash of the key, or zero for a topic.
	Slot int64
}

// An End is why a page of rows ends.
type End int

// A page ends with the last row, at its limit of rows or bytes, or before a refused message.
const (
	AtEnd End = iota
	AtLimit
	AtRefused
)

// A Receipt says where a message was published.
type Receipt struct {
	Seq, Offset int64
	Partition   int
}

// A Move puts messages from the outbox, and from other queues, into a queue. With an Error they are refused.
type Move struct {
	Topic        string
	Level        Level
	Slot         int64
	Reason       state.Reason
	Error        string
	Outbox, Held []int64
}

// A Wait is a topic or partition that takes no messages now. It is an item of relay_instance.waiting.
type Wait struct {
	Topic     string       `json:"topic"`
	Partition int          `json:"partition"` // -1 for the whole topic
	Reason    state.Reason `json:"reason"`
	Error     string       `json:"error"`
	Since     time.Time    `json:"since"`
}

// A Layout is how a topic's keys are placed. The zero value is that of a topic to which nothing has been published.
type Layout struct {
	TopicID    string `json:"topic_id"`
	Partitions int    `json:"partitions"`
	// Growths are those before which the topic still has records, the oldest first.
	Growths []Growth `json:"growths,omitempty"`
	// Unconfirmed means that keys may since have been placed by a later count: the previous release has seen another,
	// or the database has restarted, which may have been a restore.
	Unconfirmed bool `json:"-"`
}

// A Growth is a change of a topic's partition count, which falls only if the topic was made anew.
// It is an item of topic_size.growths.
type Growth struct {
	From int `json:"from"`
	To   int `json:"to"`
	// Unseen means that the layout before it was unconfirmed, so any count in between may have been used.
	Unseen bool `json:"unseen"`
	// Time is when the relay took it up, in Unix milliseconds.
	Time int64 `json:"time"`
	// Ends has the end at that time of each old partition, or if Unseen of each partition. It is zero once no record before it is left.
	Ends []int64 `json:"ends"`
}

// MaxError bounds the stored text of an error, in bytes.
const MaxError = 1000

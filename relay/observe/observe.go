// Package observe is what a relay tells its observer. Programs know these types by their names in package relay.
//
// It stands apart so that package telemetry links neither the relay nor its database driver.
package observe

import "time"

// An Observer measures and traces a relay. Its methods may be called concurrently, and must be quick.
// One that panics is logged, and the relay goes on.
type Observer interface {
	// Published is called for each acknowledged batch.
	Published(Published)
	// Held is called once messages have been moved to the table held.
	Held(Held)
	// StatusChanged is called with the relay's new status.
	StatusChanged(Status)
}

// Published is consecutive messages of one partition. Messages is valid only during the call.
type Published struct {
	Topic     string
	Partition int
	// Offset is the first message's, or -1.
	Offset   int64
	Messages []*Message
	// Start and End are when the request was made and answered.
	Start, End time.Time
	// Outbox and Entry are as in [Status].
	Outbox, Entry string
}

// Held counts messages of one topic that were held for one reason.
type Held struct {
	Topic  string
	Reason Reason
	Count  int
}

// Status is how a relay stands, or one outbox of a fleet.
type Status struct {
	// Active is true while it holds the lease.
	Active bool
	// Fault is why it cannot work, or nil. A held message is no fault.
	Fault error

	// The rest is set only by a fleet.

	// Outbox is the outbox's name, and Entry that of the list's entry which names it or whose pattern found it.
	// A pattern has a status of its own, with both the same, until it has been searched and while that fails.
	Outbox, Entry string
	// Database is the name of the first entry that shares the outbox's connections.
	Database string
	// DatabaseDown means that Fault is the whole database's.
	DatabaseDown bool
	// Removed means that the fleet no longer has this status.
	Removed bool
}

// A Message is a row of the outbox. Its bytes belong to the relay: do not change or keep them.
type Message struct {
	Topic string
	// Key and Payload are nil or empty just as they were enqueued.
	Key, Payload []byte
	// ID and Type are UTF-8. Type may be empty.
	ID, Type []byte
	// Headers is the message's own headers as a JSON object, or nil. A value is a string, or {"base64": "..."}.
	Headers []byte
	// Time is when the message was enqueued, or fell due, by the database's clock.
	Time time.Time
	// After is the header postroom_after, or empty if the key has not moved to another partition.
	After string
}

// A Reason is why a message is held. Package relay has the values.
type Reason string

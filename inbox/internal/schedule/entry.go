// Package schedule decides which message of a consumer may run next, which partition may fetch, and which offset may
// be committed. It does no I/O, reads no clock and takes no locks: the caller does all three.
//
// Invariant NoStall rests on five rules, each with its file:
//
//	workers.go   routes, topics, partitions and keys take turns, and a slow run leaves its worker's place to another
//	preempt.go   slow runs that have all the workers give way to messages that may be healthy
//	breaker.go   a handler that keeps failing gets only probes, and slows no other
//	memory.go    topics and partitions have shares of one budget
//	aside.go     a backlog that keeps healthy messages from being fetched moves into the database
package schedule

// A KeyID stands for one key of one topic. A message without a key has one to itself.
type KeyID = [16]byte

// A Group is the messages that may share a transaction. In the zero Group each runs alone.
type Group struct {
	ID int
	// Size is the most messages in one transaction.
	Size int
}

// Shared reports whether the group's messages may share a transaction.
func (g Group) Shared() bool { return g != Group{} }

// Admits reports whether a message of other may join a transaction of g.
func (g Group) Admits(other Group) bool { return g.Shared() && g == other }

// NoRoute is the route of a message that has no handler here.
const NoRoute = 0

// An Entry is what the scheduler knows of a message. Whoever has the message in a [Turn] may change Waits and the booleans.
type Entry struct {
	ID     string
	Key    KeyID
	Offset int64
	// Bytes is about what the message takes in memory.
	Bytes int
	// Route numbers its handler.
	Route int
	Group Group
	// Waits, if set, says whether something outside keeps the message from being run or parked.
	// Once it has said yes, it is asked again only by [Scheduler.Recheck].
	Waits func() bool

	// Park means that it is to be parked without running. The scheduler sets it to move a key aside.
	Park bool
	// Single gives the message a turn to itself, and Alone a transaction.
	Single, Alone bool
	// Done means that its offset may be committed, and Applied that its handler succeeded.
	Done, Applied bool

	// preempted means that a slow run of it has been cancelled for another message.
	preempted bool
	fetch     *fetch
	index     int // in fetch
}

func (e *Entry) waits() bool { return e.Waits != nil && e.Waits() }

// A Message is the caller's own type of message.
type Message interface{ Entry() *Entry }

// Package schedule decides which fetched message may run next, and which offset may be committed.
// It does no I/O, reads no clock and takes no locks: the caller does all three.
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

// An Entry is what the scheduler knows of a message. Whoever has taken the message may change Alone and Done.
type Entry struct {
	ID     string
	Key    KeyID
	Offset int64
	// Bytes is about what the message takes in memory.
	Bytes int
	Group Group
	// Alone keeps the message out of its group's transactions.
	Alone bool
	// Done means that its offset may be committed.
	Done bool

	fetch *fetch
	index int // in fetch
}

// A Message is the caller's own type of message.
type Message interface{ Entry() *Entry }

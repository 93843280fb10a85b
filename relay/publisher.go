package relay

import (
	"context"
	"time"
)

// A Message is a row of the outbox. Its bytes belong to the relay: do not change or keep them.
type Message struct {
	Topic string
	// Key and Payload are nil or empty just as they were enqueued.
	Key, Payload []byte
	// ID and Type are UTF-8. Type may be empty.
	ID, Type []byte
	// Headers is the message's own headers as a JSON object of strings, or nil.
	Headers []byte
	// Time is when the message was enqueued, or fell due, by the database's clock.
	Time time.Time
}

// A Publisher reaches a log such as Kafka. Package kafkaio has one.
type Publisher interface {
	// Open returns a session for one Run, which closes it. It does no I/O.
	Open() Session
}

// A Session carries the calls of one running relay. Calls overlap, with two exceptions: no Send
// overlaps a Claim, and a partition is in one Send at a time. Each returns soon after its context ends.
type Session interface {
	// Routes returns a fresh route for each topic. It fails only if the log is out of reach, and
	// is called with no topics to find that out.
	Routes(ctx context.Context, topics []string) ([]Route, error)
	// Claim makes this session the producer of the outbox with this id, and forgets earlier sends.
	// It reports whether the log will refuse the outbox's earlier producers.
	Claim(ctx context.Context, outbox string) (fenced bool, err error)
	// Send makes one attempt to append batches that share a leader, and sets their results.
	// An error means that the claim no longer holds; the relay checks its lease and claims again.
	Send(ctx context.Context, leader string, batches []Batch) error
	// Close ends the session's connections.
	Close()
}

// A Route says where a topic's messages go.
type Route struct {
	// Err, unless nil, is why the topic cannot be used now. It may be a [*HoldError].
	Err error
	// Leaders names each partition's leader, with "" for none.
	Leaders []string
	// Partition returns the index in Leaders for a key that is not nil.
	Partition func(key []byte) int
}

// A Batch is the oldest unpublished messages of one partition, in order.
type Batch struct {
	Topic     string
	Partition int
	Messages  []*Message

	// Sent is set to how many messages, from the first, all in-sync replicas have acknowledged.
	// The rest are offered again. With no Err it may be zero, as while a refused batch is being split.
	Sent int
	// Offset is set to the first message's offset, or -1.
	Offset int64
	// Err is set if nothing was acknowledged. A [*HoldError] with [TooLarge] or [Invalid] refuses the
	// first message for good. After any other error the relay tries again.
	Err error
}

// A Reason is why a message is held.
type Reason string

// The reasons. Only the first two need a decision about the message itself.
const (
	TooLarge     Reason = "too_large"     // the log refuses a message of its size
	Invalid      Reason = "invalid"       // the log refuses it for another reason
	Behind       Reason = "behind"        // an earlier message of its key was refused
	MissingTopic Reason = "missing_topic" // its topic does not exist
	Forbidden    Reason = "forbidden"     // the relay may not write to its topic
	Unavailable  Reason = "unavailable"   // its partition takes no writes for now
	Paused       Reason = "paused"        // a person paused its topic
	Flood        Reason = "flood"         // 10,000 messages of its topic stand refused
)

// A HoldError is a publisher's error with a known reason. Any other error counts as [Unavailable].
type HoldError struct {
	Reason Reason
	Err    error
}

func (e *HoldError) Error() string { return e.Err.Error() }

func (e *HoldError) Unwrap() error { return e.Err }

package relay

import (
	"time"

	"github.com/postroom/postroom/internal/transport"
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

// A Publisher is the relay's way to Kafka. Get one from package kafkaio; it is not meant to be implemented elsewhere.
type Publisher interface {
	// Open returns a session for one Run, which closes it. It does no I/O.
	Open() transport.Session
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

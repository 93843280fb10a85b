package relay

import (
	"time"

	"github.com/postroom/postroom/internal/state"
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
	TooLarge     = Reason(state.HeldTooLarge)     // Kafka refuses a message of its size
	Invalid      = Reason(state.HeldInvalid)      // Kafka refuses it for another reason
	Behind       = Reason(state.HeldBehind)       // an earlier message of its key was refused
	MissingTopic = Reason(state.HeldMissingTopic) // its topic does not exist
	Forbidden    = Reason(state.HeldForbidden)    // the relay may not write to its topic
	Unavailable  = Reason(state.HeldUnavailable)  // its partition takes no writes for now
	Paused       = Reason(state.HeldPaused)       // a person paused its topic
	Flood        = Reason(state.HeldFlood)        // 10,000 messages of its topic stand refused
)

package relay

import (
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay/observe"
)

// A Message is a row of the outbox. Its bytes belong to the relay: do not change or keep them.
type Message = observe.Message

// A Publisher is the relay's way to Kafka. Get one from package kafkaio; it is not meant to be implemented elsewhere.
type Publisher = transport.Publisher

// A Reason is why a message is held.
type Reason = observe.Reason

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

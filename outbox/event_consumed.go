package outbox

import "fmt"

// Consumed says how a record without a type is known for another team's event. It is for the code that outboxgen writes.
// With the zero value, every such record of the topic is that event.
type Consumed struct {
	// TypeHeader is the header that has the event's name.
	TypeHeader string
	// TypeField is the member of the JSON payload that has it.
	TypeField string
	// SharesTopic is set if the topic has other events, and nothing to tell them apart by.
	SharesTopic bool
	// DeadLetterUnhandled is inbox.Config.DeadLetterUnhandled for this topic. It is set where the event's name is a guess.
	DeadLetterUnhandled bool
}

// MessageID returns the id of a consumed event whose record has none. It has the topic, since two teams may use one name.
func (t *EventType[T]) MessageID(event *T) (string, error) {
	if t.ID == nil {
		return "", fmt.Errorf("%s declares no id", t.Name)
	}
	return makeID(t.Topic+":"+t.Name, t.ID(event), false)
}

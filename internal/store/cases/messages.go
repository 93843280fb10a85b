package cases

import (
	"github.com/lib/pq"
)

// Messages picks the messages of an erasure: those with one id or one key, and their follow-ups.
type Messages struct {
	// Topic, unless empty, narrows ID and Key.
	Topic, ID string
	// Key is nil if ID is set.
	Key       []byte
	FollowUps []MessageID
}

// A MessageID names a message.
type MessageID struct{ Topic, ID string }

// Args returns the topic, the id, the key, and the follow-ups' topics and ids, as $1 to $5 of a statement.
func (m Messages) Args() []any {
	topics, ids := pq.StringArray{}, pq.StringArray{}
	for _, f := range m.FollowUps {
		topics, ids = append(topics, f.Topic), append(ids, f.ID)
	}
	var key any // drivers disagree on whether a nil slice is NULL
	if m.Key != nil {
		key = m.Key
	}
	return []any{m.Topic, m.ID, key, topics, ids}
}

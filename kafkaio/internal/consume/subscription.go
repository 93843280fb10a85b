package consume

import (
	"encoding/binary"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// Subscriptions and assignments are written in the consumer protocol. Its later versions only add fields at the end,
// which older readers leave unread.
//
// They come from the group's other members, and brokers pass them on unchecked. So they are not read with
// protocol.Unmarshal, which allocates as much as a length says: four wrong bytes would exhaust the memory.

// A subscription is what a member says when it joins.
type subscription struct {
	topics []string
	// owned are the partitions that it is still working on, sorted. It had them in generation.
	owned      []broker.TopicPartition
	generation int32
}

func (s subscription) encode() ([]byte, error) {
	b, err := protocol.Marshal(1, consumer.Subscription{Version: 2, Topics: s.topics, OwnedPartitions: byTopic(s.owned)})
	return binary.BigEndian.AppendUint32(b, uint32(s.generation)), err // all that version 2 adds
}

func decodeSubscription(b []byte) (subscription, error) {
	r, s := broker.NewReader(b), subscription{generation: -1}
	version := r.Int16()
	for range r.Array() {
		s.topics = append(s.topics, r.String())
	}
	if version >= 1 {
		r.Bytes() // the user data
		s.owned = readPartitions(r)
	}
	if version >= 2 {
		s.generation = r.Int32()
	}
	if r.Err() != nil {
		return subscription{}, r.Err()
	}
	return s, nil
}

// encodeAssignment takes sorted partitions.
func encodeAssignment(partitions []broker.TopicPartition) ([]byte, error) {
	return protocol.Marshal(0, consumer.Assignment{AssignedPartitions: byTopic(partitions)})
}

func decodeAssignment(b []byte) ([]broker.TopicPartition, error) {
	if len(b) == 0 {
		return nil, nil
	}
	r := broker.NewReader(b)
	r.Int16()
	return readPartitions(r), r.Err()
}

func byTopic(partitions []broker.TopicPartition) (topics []consumer.TopicPartition) {
	for _, tp := range partitions {
		if n := len(topics); n == 0 || topics[n-1].Topic != tp.Topic {
			topics = append(topics, consumer.TopicPartition{Topic: tp.Topic})
		}
		t := &topics[len(topics)-1]
		t.Partitions = append(t.Partitions, tp.Number)
	}
	return topics
}

func readPartitions(r *broker.Reader) (partitions []broker.TopicPartition) {
	for range r.Array() {
		topic := r.String()
		for range r.Array() {
			partitions = append(partitions, broker.TopicPartition{Topic: topic, Number: r.Int32()})
		}
	}
	slices.SortFunc(partitions, broker.TopicPartition.Compare)
	return slices.Compact(partitions)
}

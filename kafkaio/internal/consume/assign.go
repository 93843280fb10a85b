package consume

import (
	"bytes"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// distribute gives each partition to the subscriber that has fewest so far, so that many small topics
// spread as evenly as one large one. wants has each member's topics, and counts each topic's partitions.
func distribute(wants map[string][]string, counts map[string]int) map[string][]broker.TopicPartition {
	shares := make(map[string][]broker.TopicPartition, len(wants))
	subscribers := map[string][]string{}
	for _, id := range slices.Sorted(maps.Keys(wants)) {
		shares[id] = nil
		for _, topic := range wants[id] {
			subscribers[topic] = append(subscribers[topic], id)
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(subscribers)) {
		for _, tp := range broker.PartitionsOf(topic, counts[topic]) {
			id := slices.MinFunc(subscribers[topic], func(a, b string) int { return len(shares[a]) - len(shares[b]) })
			shares[id] = append(shares[id], tp)
		}
	}
	return shares
}

// Subscriptions and assignments are written in version 0 of the consumer protocol. Later versions
// only add fields at the end, which the decoders leave unread.
//
// They come from the group's other members, and brokers pass them on unchecked. So they are not read with
// protocol.Unmarshal, which allocates as much as a length says: four wrong bytes would exhaust the memory.

func encodeSubscription(topics []string) ([]byte, error) {
	return protocol.Marshal(0, consumer.Subscription{Topics: topics})
}

func decodeSubscription(b []byte) ([]string, error) {
	r := broker.NewReader(b)
	r.Int16()
	var topics []string
	for range r.Array() {
		topics = append(topics, r.String())
	}
	if r.Err() != nil {
		return nil, r.Err()
	}
	return topics, nil
}

// setsStartsMark, as an assignment's user data, says that the leader commits every partition's start.
const setsStartsMark = "postroom:pins"

// encodeAssignment takes partitions sorted by topic.
func encodeAssignment(partitions []broker.TopicPartition) ([]byte, error) {
	var topics []consumer.TopicPartition
	for _, tp := range partitions {
		if n := len(topics); n == 0 || topics[n-1].Topic != tp.Topic {
			topics = append(topics, consumer.TopicPartition{Topic: tp.Topic})
		}
		t := &topics[len(topics)-1]
		t.Partitions = append(t.Partitions, tp.Number)
	}
	return protocol.Marshal(0, consumer.Assignment{AssignedPartitions: topics, UserData: []byte(setsStartsMark)})
}

func decodeAssignment(b []byte) (partitions []broker.TopicPartition, leaderSetsStarts bool, err error) {
	if len(b) == 0 {
		return nil, false, nil
	}
	r := broker.NewReader(b)
	r.Int16()
	for range r.Array() {
		topic := r.String()
		for range r.Array() {
			partitions = append(partitions, broker.TopicPartition{Topic: topic, Number: r.Int32()})
		}
	}
	leaderSetsStarts = bytes.Equal(r.Bytes(), []byte(setsStartsMark))
	slices.SortFunc(partitions, broker.TopicPartition.Compare)
	return slices.Compact(partitions), leaderSetsStarts, r.Err()
}

package kafkaio

import (
	"bytes"
	"maps"
	"slices"
)

// share gives each partition to the subscriber that has fewest so far, so that many small topics
// spread as evenly as one large one. wants has each member's topics, and counts each topic's partitions.
func share(wants map[string][]string, counts map[string]int) map[string][]topicPartition {
	shares := make(map[string][]topicPartition, len(wants))
	subscribers := map[string][]string{}
	for _, id := range slices.Sorted(maps.Keys(wants)) {
		shares[id] = nil
		for _, topic := range wants[id] {
			subscribers[topic] = append(subscribers[topic], id)
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(subscribers)) {
		for _, tp := range partitionsOf(topic, counts[topic]) {
			id := slices.MinFunc(subscribers[topic], func(a, b string) int { return len(shares[a]) - len(shares[b]) })
			shares[id] = append(shares[id], tp)
		}
	}
	return shares
}

// Subscriptions and assignments are written in version 0 of the consumer protocol. Later versions
// only add fields at the end, which the decoders leave unread.

func encodeSubscription(topics []string) []byte {
	var w wireWriter
	w.int16(0)
	w.int32(int32(len(topics)))
	for _, topic := range topics {
		w.string(topic)
	}
	w.int32(-1) // no user data
	return w
}

func decodeSubscription(b []byte) ([]string, error) {
	r := wireReaderOf(b)
	r.int16()
	var topics []string
	for range r.array() {
		topics = append(topics, r.string())
	}
	if r.err != nil {
		return nil, r.err
	}
	return topics, nil
}

// pinsMark, as an assignment's user data, says that the leader commits every partition's start.
const pinsMark = "postroom:pins"

// encodeAssignment takes partitions sorted by topic.
func encodeAssignment(partitions []topicPartition) []byte {
	var w wireWriter
	w.int16(0)
	writeByTopic(&w, partitions, func(tp topicPartition) string { return tp.topic }, func(tp topicPartition) { w.int32(tp.number) })
	w.int32(int32(len(pinsMark)))
	return append(w, pinsMark...)
}

func decodeAssignment(b []byte) (partitions []topicPartition, leaderPins bool, err error) {
	if len(b) == 0 {
		return nil, false, nil
	}
	r := wireReaderOf(b)
	r.int16()
	for range r.array() {
		topic := r.string()
		for range r.array() {
			partitions = append(partitions, topicPartition{topic, r.int32()})
		}
	}
	leaderPins = bytes.Equal(r.bytes(), []byte(pinsMark))
	slices.SortFunc(partitions, topicPartition.compare)
	return slices.Compact(partitions), leaderPins, r.err
}

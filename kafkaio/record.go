package kafkaio

import (
	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/event"
)

// Record converts a message from kafka-go's Reader, for a consume loop that calls the inbox's Process.
// It shares the message's bytes.
//
// A Reader delivers aborted records and transaction markers, and gives nil for an empty key or value,
// so that an empty payload looks like a tombstone. Where either matters, use [Client.Source].
func Record(m kafka.Message) event.Record {
	r := event.Record{Topic: m.Topic, Partition: m.Partition, Offset: m.Offset, Key: m.Key, Payload: m.Value, Timestamp: m.Time}
	if len(m.Headers) > 0 {
		r.Headers = make([]event.Header, len(m.Headers))
		for i, h := range m.Headers {
			r.Headers[i] = event.Header{Name: h.Key, Value: h.Value}
		}
	}
	return r
}

// Package kafkaio connects Postroom to Kafka 3 and 4. A [Client] holds the connection settings. From
// it come the relay's publisher, the inbox's [Source], and answers about topics and groups.
//
// Passwords, tokens and certificates are read again for each new connection, and appear in no log
// or error. A connection is replaced before its SASL session ends, and when it stays silent.
//
// The source does its part in these guarantees:
//
//   - EffectOnce: it commits an offset only when the inbox says so, and delivers no aborted record
//     and no transaction marker.
//   - KeyOrder: a partition's records come in order, and the partition is handed over only after
//     its work has drained. A member that is cut off from its group can overlap with its successor;
//     the inbox makes that safe.
//   - NoStall: a missing topic, a refused partition or a slow worker delays only itself.
//   - NoSilence: an outage, a quota, a missing topic, a stranger in the group, a batch that cannot be read
//     and offsets lost to retention are all reported. No record is skipped while Kafka still holds it.
//
// A topic that is made anew is told from the old one by its id, and a partition that loses records by its
// leader epochs. Brokers that have neither show such a change only by an offset that is past the end.
package kafkaio

// This package checks settings, and uses internal/produce and internal/consume. Those two use internal/broker and
// internal/batch, which use no other part. In the tests a second client, franz-go, checks what this one does
// (internal/testing/kafkatest). The publisher is also tested through the relay, in package relay.
//
// The files:
//
//   - config.go, tls.go, sasl.go: the connection settings, their checks, and Client.
//   - publisher.go, source.go: the settings and constructors of the publisher and the source.
//   - brokers.go, topics.go, lag.go: an operator's questions.
//   - record.go, classify.go: helpers for programs that call kafka-go themselves.

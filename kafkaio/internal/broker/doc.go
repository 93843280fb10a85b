// Package broker connects to Kafka's brokers, logs in, and sends them requests. It also has the questions that
// producers, consumers and operators share: metadata, offsets, and the creation of a topic.
package broker

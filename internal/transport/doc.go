// Package transport holds the types that connect package kafkaio to the relay and the inbox.
// The relay publishes through a [Session]. The inbox reads from each [Partition] that it is assigned, and from a [Replayer].
package transport

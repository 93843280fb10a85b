// Package outbox enqueues messages in the caller's PostgreSQL transaction. A relay publishes them to Kafka.
//
// # Guarantees
//
// Atomic: a message exists if and only if the transaction that enqueued it committed.
//
// KeyOrder: for one topic and key, if A was enqueued before B in one transaction, or A committed
// before B was enqueued, then A first appears in Kafka before B and takes effect before B.
// Two open transactions are in no order, so lock the business row before you enqueue about it.
// Messages without a key, and scheduled ones until they fall due, are not ordered.
//
// A restore, or a failover that loses commits, cannot take back the messages that those commits have published.
//
// The package links no database driver and no Kafka client.
package outbox

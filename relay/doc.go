// Package relay publishes the messages of a PostgreSQL outbox, through a [Publisher] such as
// the one in package kafkaio.
//
// Run any number of relays for one outbox. One is active, by a lease, and the others stand by.
// A relay makes its own connections to the database: about six while active, and one on standby.
//
// # Guarantees
//
// AtLeastOnce: a message leaves the database only after all in-sync replicas acknowledged it, or by
// an operator's decision. After a crash or a takeover some are sent again, with the same id.
//
// KeyOrder: for one topic and key, if A was enqueued before B in one transaction, or A committed
// before B was enqueued, A first appears in Kafka before B. This holds through retries, holding,
// redrive and takeover. It does not cover messages without a key, a scheduled message before it
// falls due, or a change of the topic's partition count.
//
// NoStall: a long transaction, a refused message, a missing topic or a partition without a leader
// delays only its own key, partition or topic. Their messages move to the table held and go on from
// there in order. A broker that falls silent can delay the others once, for the publisher's timeout.
//
// NoSilence: whatever is stuck shows in the log and in the relay's heartbeat row, with its cause.
//
// All of them assume durable commits, and a failover that loses none.
package relay

// Package inbox applies each message from Kafka once, in order per key, in a PostgreSQL transaction.
// A message that fails is parked in the database and retried; only its own key waits for it.
//
// Register handlers with [Inbox.Handle] or generated code. Then call [Inbox.Run] with a source from
// package kafkaio, or [Inbox.Process] from a consume loop of your own. [Inbox.Claim] is deduplication alone.
//
// # Guarantees
//
// EffectOnce: the message's claim and the handler's writes commit together or not at all, and the
// offset moves only after that. It covers writes made through the handler's transaction. A handler
// may run more than once, so call other systems through package once.
//
// KeyOrder: the messages of one topic and key take effect in the order of their partition, through
// retries, redrives and rebalances, and under [Inbox.Run] also when a relay moves the key to an added partition.
// It does not cover messages without a key, a consumer that goes on past dead letters, or a replay.
//
// NoStall: a failing or hot key delays only itself, and a handler that fails, hangs or is slow delays no other
// for more than a few seconds. A handler on which nearly everything fails is slowed on purpose.
//
// NoSilentExpiry: a message that is no newer than one whose id has been purged is held for a person,
// not applied a second time. It goes by the message's own time, so it cannot cover a copy with a later one.
//
// NoSilence: whatever is stuck shows in the log and in `postroom status`, with its cause.
//
// An outage of PostgreSQL or Kafka, one that [ErrUnavailable] reports, a stop and a rebalance
// cost no attempts and make no dead letters,
// unless a business deadline passes meanwhile.
//
// Run keeps its positions in the database. So EffectOnce and KeyOrder also hold after that is restored or fails over,
// as far as Kafka still has the lost messages. A loop of your own must set its offsets back itself.
package inbox

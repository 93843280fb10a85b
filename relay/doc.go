// Package relay publishes the messages of a PostgreSQL outbox, through a [Publisher] such as
// the one in package kafkaio.
//
// Run any number of relays for one outbox. One is active, by a lease, and the others stand by.
// A relay makes its own connections to the database: about six while active, and one on standby.
//
// A [Fleet] publishes many outboxes, with connections that go by database and not by outbox.
//
// # Guarantees
//
// AtLeastOnce: a message leaves the database only after all in-sync replicas acknowledged it, or by
// an operator's decision. After a crash or a takeover some are sent again, with the same id.
//
// KeyOrder: for one topic and key, if A was enqueued before B in one transaction, or A committed
// before B was enqueued, A first appears in Kafka before B. This holds through retries, holding,
// redrive and takeover. It does not cover messages without a key, or a scheduled message before it
// falls due. When added partitions move a key, its records say where the earlier ones are, and an inbox waits for those.
//
// NoStall: a long transaction, a refused message, a missing topic or a partition without a leader
// delays only its own key, partition or topic. Their messages move to the table held and go on from
// there in order. A broker that falls silent can delay the others once, for the publisher's timeout.
//
// NoSilence: whatever is stuck shows in the log and in the relay's heartbeat row, with its cause.
//
// A restore, or a failover that loses commits, takes back their messages too, but those that were published stay
// in Kafka. No surviving message is lost, and some are sent again. docs/backups.md has the details.
package relay

// docs/architecture-relay.md says why the protocol is right, and docs/architecture-fleet.md does so for a fleet.
//
// The files:
//
//   - relay.go: New and Run.
//   - runner.go: runs one outbox's terms, one after another, while it has the lease.
//   - config.go, observer.go, publisher.go: the rest of the API.
//   - lease.go, lease_keeper.go: a lease, and the lone relay's loop that takes and renews it.
//   - heartbeat.go: describes the relay for its row in relay_instance.
//   - monitor.go: faults and status, for the probes and the observer.
//   - gate.go: keeps the pulse, and keeps a database that is not adopted from publishing.
//   - term.go: starts and stops one term's loops.
//   - site.go: what a term is given to work with, and a lone relay's form of that.
//   - dispatcher.go: guards the planner with a lock, sends its requests, and wakes the loops.
//   - reader.go, reader_wait.go: the loop that reads the outbox, and its waits between reads.
//   - decoder.go: turns the store's pages into the planner's.
//   - writer.go: the loop that deletes and holds messages, and fetches held ones.
//   - router.go: the loop that looks up partitions and leaders.
//   - fencer.go: the loop that asks for fencing, if the term began without it.
//   - listener.go, listener_direct.go, notifications.go: the loop that receives notifications, and whether they arrive.
//   - maintainer.go: the loop for scheduled messages, operators' decisions and expired rows.
//
// A fleet's files:
//
//   - fleet.go, fleet_list.go: its API, what its databases share, and the checks of its list.
//   - fleet_database.go: one database's loop, which sends all its outboxes' periodic statements together.
//   - fleet_search.go: finds a pattern's schemas, and starts and stops members to match.
//   - fleet_member.go: one outbox, and its statements for the lease and the pulse.
//   - fleet_look.go: its statements that find work for its term.
//   - fleet_site.go, fleet_pool.go, fleet_server.go, fleet_listener.go, fleet_memory.go: a term's site, and the connections and memory that it shares.
//   - fleet_producers.go: finds two outboxes with one id.
//   - fleet_board.go, fleet_log.go: statuses, and the bound on the log.

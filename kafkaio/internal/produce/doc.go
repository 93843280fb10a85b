// Package produce publishes the relay's batches as an idempotent producer.
//
// A record on its way out:
//
//  1. The relay calls BeginEpoch when it takes its lease. producer.go gets a producer id and epoch from Kafka,
//     which fences earlier relays.
//  2. The relay calls Routes. routes.go returns each partition's leader, and the function that maps a key to a
//     partition.
//  3. The relay calls Send with batches for one leader. send.go gives each its sequence number, and batch.Encoder
//     writes it with its headers.
//  4. request.go sends them in one request, which waits for all in-sync replicas.
//  5. answer.go reads each partition's result. The batch is acknowledged, or refused, or its outcome is unknown.
//
// The files:
//
//   - session.go: joins the parts below into the relay's Session.
//   - shared.go: what sessions can share.
//   - place.go, stalls.go: waits for a shared connection, and keeps a stalled partition from taking them all.
//   - routes.go: finds leaders, and creates missing topics if that is configured.
//   - producer.go: gets and renews the producer's epoch.
//   - sequence.go: each partition's sequence number and unacknowledged batch.
//   - size.go: keeps requests within the size that is configured, or that a broker turns out to take.
//   - send.go, request.go, answer.go: prepares a request, sends it, and acts on the answer.
package produce

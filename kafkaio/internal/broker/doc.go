// Package broker connects to Kafka's brokers, logs in, and sends them requests. It also has the questions that
// producers, consumers and operators share: metadata, offsets, and the creation of a topic.
//
// The files:
//
//   - address.go: parses a list of brokers.
//   - conn.go, login.go: one connection: TLS, protocol versions and SASL.
//   - pool.go: keeps idle connections, and replaces broken and expired ones.
//   - request.go: sends a request to one broker, or to whichever answers first.
//   - send.go: writes a fetch or produce request. It holds back the last byte unless the relay still has its lease.
//   - encoding.go: reads and writes the fields of fetch and produce requests.
//   - metadata.go, offsets.go, topic.go: looks up leaders, coordinators and offsets, and creates a topic.
//   - errors.go: recognizes a routine change of leader, and retries through it.
package broker

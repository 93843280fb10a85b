// Package broker connects to Kafka's brokers, logs in, and sends them requests. It also has the questions that
// producers, consumers and operators share: metadata, offsets, and the creation of a topic.
//
// The files:
//
//   - address.go: parses a list of brokers.
//   - conn.go, login.go, versions.go: one connection: TLS, SASL, and the versions of each request.
//   - pool.go: keeps idle connections, and replaces broken and expired ones.
//   - turns.go, merger.go: a shared pool's bound on connections, and its merging of questions about metadata.
//   - cluster.go: keeps the pool to one cluster.
//   - throttle.go: waits out quotas.
//   - request.go, any.go: sends a request to one broker, or to whichever answers first.
//   - send.go: writes a raw request. It holds back the last byte unless the relay still has its lease.
//   - encoding.go: reads and writes the fields of raw requests.
//   - metadata.go, leaders.go: looks up leaders and coordinators, and decides between brokers that disagree.
//   - offsets.go, topic.go: looks up offsets, and creates a topic.
//   - codes.go, errors.go: what each error code means, and retries through a routine change of leader.
package broker

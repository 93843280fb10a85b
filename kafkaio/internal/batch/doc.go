// Package batch encodes and decodes Kafka's record batches (format 2). It does no I/O.
//
// The files:
//
//   - format.go: where the fields of a record batch lie.
//   - encode.go: writes and compresses batches.
//   - headers.go, headers_own.go: writes the relay's headers, and the message's own from their JSON.
//   - headers_scan.go: reads JSON that has no escapes, without allocating. It only saves time.
//   - chunk.go: finds the whole batches of a fetch, and tells which were aborted.
//   - decode.go, decompress.go: turns batches into records, within a bound on memory.
package batch

// Package batch encodes and decodes Kafka's record batches (format 2). It does no I/O.
package batch

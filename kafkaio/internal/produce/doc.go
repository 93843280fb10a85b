// Package produce publishes the relay's batches as an idempotent producer.
package produce

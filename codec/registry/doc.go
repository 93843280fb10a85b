// Package registry writes and reads events in Confluent's wire format, with their schemas in a schema registry.
// A [Client] is an [outbox.Codec] for Avro, Protobuf and JSON Schema.
//
// A registry that is slow or down is an outage, and never the message's fault: the error wraps
// [outbox.ErrUnavailable], and comes within [Config.Timeout]. An id that the registry says it
// does not have, or a payload that does not fit its schema, wraps [outbox.ErrUndecodable].
//
//	config.go, connect.go  the settings, and the HTTP client that they make
//	codec.go               events to payloads and back
//	tojson.go              payloads to JSON and back, for tools and extractors
//	frame.go               the prefix and the header that name a payload's schema
//	own.go, subject.go     the program's schemas, their subjects and their ids
//	register.go            checking and registering them
//	fetch.go, load.go      writers' schemas, when they are needed and at start
//	cache.go, outage.go    what spares the registry a request, and the caller a wait
package registry

// Package telemetry gives Prometheus metrics and OpenTelemetry spans for the outbox, the relay, the inbox and once.
//
// Make one [Telemetry] for the process, and put its observers in those packages' Config structs. It uses
// no global registry, tracer or propagator, and starts nothing. docs/telemetry.md lists the metrics and spans.
//
// NoSilence: whatever is stuck shows in the metrics. What is stuck is a fact about the database, not about a
// process, so those gauges exist only for a database that some process gives to [Telemetry.Watch], as
// `postroom relay` and `postroom alerts` do.
//
// Every label is bounded. No metric or span holds a payload, a message's key or the text of an error.
package telemetry

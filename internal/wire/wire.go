// Package wire holds the names and limits of the Kafka record that both ends agree on.
package wire

// Headers that the relay writes from a row's columns. A message cannot set them itself.
const (
	MessageID   = "message_id"
	SpecVersion = "ce_specversion"
	ID          = "ce_id"
	Type        = "ce_type"
	Time        = "ce_time" // RFC 3339, UTC
)

// Headers that travel in a row's headers column.
const (
	Source      = "ce_source" // the relay adds its own if the row has none
	ContentType = "content-type"
	Version     = "ce_eventversion" // decimal; absent means 1
	Deadline    = "ce_deadline"     // RFC 3339; handlers are not started after it
	TraceParent = "traceparent"
	TraceState  = "tracestate"
	Derived     = "postroom_derived" // "1" if the id was derived from the message's cause, so that a rerun repeats it

	CorrelationID = "correlation_id" // names the conversation; absent means that the message starts one, under its own id
	CausationID   = "causation_id"   // the id of the message that led to this one
)

// RelayHeaders is the order in which the relay starts a record whose row has no source. A row's own source comes
// after Time instead. The inbox tells the two apart by that, also in records that are years old, so it must not change.
var RelayHeaders = [...]string{MessageID, SpecVersion, ID, Source, Type, Time}

const (
	// DefaultSource is the relay's source unless it was given another.
	DefaultSource = "/postroom"
	// SpecVersionValue is the CloudEvents version that records follow.
	SpecVersionValue = "1.0"
	// Untyped is the ce_type of a message enqueued without a type, since CloudEvents requires one.
	Untyped = "postroom.message"
)

const (
	// MaxName bounds a message id, a type, a source and a header name, in bytes.
	MaxName = 255
	// MaxTopic is Kafka's limit on a topic's name.
	MaxTopic = 249
	// MaxHeaders bounds the number of a message's own headers.
	MaxHeaders = 100
	// DefaultMaxMessage leaves room under Kafka's default 1 MiB for batch framing and the relay's headers.
	DefaultMaxMessage = 1<<20 - 2048
	// HeaderOverhead is what each header counts for beyond its name and value.
	HeaderOverhead = 8
)

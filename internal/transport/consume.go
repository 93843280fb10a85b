package transport

import (
	"context"
	"log/slog"
	"time"
)

// A Record is a message as the broker delivered it. It converts to inbox.Record, which describes the fields.
type Record struct {
	Topic     string
	Partition int
	Offset    int64
	Key       []byte
	Payload   []byte
	Headers   []Header
	Timestamp time.Time
}

// A Header is a record header. It is the same type as inbox.Header, so that records convert without a copy.
type Header = struct {
	Name  string
	Value []byte
}

// A Subscription tells a source who is consuming what.
type Subscription struct {
	// Consumer is the inbox's name, which is the group id unless the source was given another.
	Consumer string
	// Topics are those named by the handlers. A source may have been given more.
	Topics []string
	// Logger is never nil.
	Logger *slog.Logger
	// Report, never nil, takes the source's health when it changes: nil once the brokers answer,
	// or else the fault. It also takes the group id in use.
	Report func(group string, fault error)
}

// A PartialFault stops some topic or partition while the brokers answer, so the consumer as a whole is still ready.
type PartialFault struct{ Err error }

func (f PartialFault) Error() string { return f.Err.Error() }
func (f PartialFault) Unwrap() error { return f.Err }

// A Partition is one assigned partition. Fetch and Commit may run at the same time,
// but neither beside itself.
type Partition interface {
	Topic() string
	Number() int
	// Fetch waits for the records after those it last returned. It retries through outages,
	// and fails only when ctx ends. The caller may keep the records.
	Fetch(ctx context.Context) (Fetched, error)
	// Commit stores next as the first offset that the group has yet to handle.
	Commit(ctx context.Context, next int64) error
}

// Fetched is a range of a partition. It may hold no records, as when all were aborted.
type Fetched struct {
	// Records are committed records, in order of offset.
	Records []Record
	// Next is the offset after the range.
	Next int64
	// End is the offset at which the partition's committed records end.
	End int64
	// Lost counts offsets before the range that retention removed before they were read.
	Lost int64
}

// A Replayer is a source that can also read old records, outside the group.
type Replayer interface {
	// Bounds returns, for each partition of topic, the offsets that cover the times [from, to).
	// A zero time is the partition's start, or its present end.
	Bounds(ctx context.Context, topic string, from, to time.Time) ([]Span, error)
	// Read returns the committed records at the start of span, and none at or past its end.
	// Its Next is always past span.From, unless the span is empty.
	Read(ctx context.Context, span Span) (Fetched, error)
}

// A Span is the offsets [From, To) of one partition.
type Span struct {
	Topic     string
	Partition int
	From, To  int64
}

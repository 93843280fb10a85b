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
	// Consumer is the inbox's name after TopicPrefix, which is the group id unless the source was given another.
	Consumer string
	// Topics are those named by the handlers. A source may have been given more.
	Topics []string
	// TopicPrefix is part of Topics already. The source puts it before those that it was given.
	TopicPrefix string
	// Logger is never nil.
	Logger *slog.Logger
	// Report, never nil, takes the source's health when it changes: nil once the brokers answer,
	// or else the fault. It also takes the group id in use.
	Report func(group string, fault error)

	// Party holds for the whole call of Consume. To change it, end the call and start another.
	Party Party
	// Rivals, if set, takes the group's other parties that want one of our topics, once that has lasted for a
	// session timeout and whenever they change. It must not block. The source reports the fault itself.
	Rivals func([]Rival)
}

// A Party is the members of a group that apply messages to the same database as the same consumer.
// All of a topic's partitions go to one party. Members that name none, as other clients, count as of the senior one.
//
// Both fields are at most 200 bytes of letters, digits and ".:_-". They show in the member's client id.
type Party struct {
	// ID is the same for all members of a party.
	ID string
	// Rank orders parties as text, the senior first. A party has the lowest rank of its members. ID breaks a tie.
	Rank string
}

// A Rival is another party in the group.
type Rival struct {
	Party
	// Senior means that it outranks ours.
	Senior bool
	// Host is the address of one of its members, as the coordinator sees it.
	Host string
}

// A PartialFault stops some topic or partition while the brokers answer, so the consumer as a whole is still ready.
type PartialFault struct{ Err error }

func (f PartialFault) Error() string { return f.Err.Error() }
func (f PartialFault) Unwrap() error { return f.Err }

// A Partition is a sequence of records that is being worked through. Commit may run beside Await or Fetch,
// but those two not beside each other, and none beside itself.
type Partition interface {
	Topic() string
	Number() int
	// Await waits until Fetch has something to return, and unpacks nothing. So a caller can put off finding
	// memory for records until there are some. It fails only when ctx ends.
	Await(ctx context.Context) error
	// Fetch returns the records after those it last returned: whole batches, until they take limit bytes.
	// So it passes the limit by less than one batch. The caller may keep the records.
	// It waits through outages, and fails only when ctx ends. Straight after Await it does not wait
	// for a broker, and returns an empty range if the records have had to make room for others.
	Fetch(ctx context.Context, limit int) (Fetched, error)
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
	// Bytes is the memory that the records hold. They share it, so one that is kept may hold all of it.
	Bytes int
	// Epochs are the records', in order. Only a [Replayer] gives them, and need not.
	Epochs []Epoch
}

// An Epoch is a leader epoch, and the offset from which the records have it.
type Epoch struct {
	Number int32
	From   int64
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

package transport

import (
	"context"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/state"
)

// A Message is a row of the outbox. It converts to relay.Message, which describes the fields.
type Message struct {
	Topic        string
	Key, Payload []byte
	ID, Type     []byte
	Headers      []byte
	Time         time.Time
	After        string
}

// A Session carries the calls of one running relay. Calls overlap, with two exceptions: no Send
// overlaps a BeginEpoch, and a partition is in one Send at a time.
// Each returns soon after its context ends.
type Session interface {
	// Routes returns a fresh route for each topic. It fails only if the log is out of reach, and
	// is called with no topics to find that out. On a [Shared] session, routes in which every partition has a leader
	// may be a second old, but never older than the session's epoch or its last failed batch.
	Routes(ctx context.Context, topics []string) ([]Route, error)
	// Extents returns the extents of a topic's first partitions. It fails if any of them has no leader.
	Extents(ctx context.Context, topic string, partitions int) ([]Extent, error)
	// ClusterID asks the log for its id, which is empty if it has none. An epoch never outlives its cluster:
	// BeginEpoch fails if the id has changed since this call, and Send ends the epoch if it changes afterwards.
	ClusterID(ctx context.Context) (string, error)
	// BeginEpoch makes this session the producer of the outbox with this id, and forgets earlier sends.
	// It reports whether the log will refuse the outbox's earlier producers.
	BeginEpoch(ctx context.Context, outbox string) (fenced bool, err error)
	// Fence tries again to have the log refuse earlier producers, after BeginEpoch could not. It returns why it cannot.
	Fence(ctx context.Context) error
	// Send makes one attempt to append batches that share a leader, and sets their results.
	// An error means that the epoch has ended; the relay checks its lease and begins another.
	Send(ctx context.Context, leader string, batches []Batch) error
	// Close ends the session's connections, unless they are [Shared].
	Close()
}

type leaseKey struct{}

// WithLease returns a context under which [Session.Send] completes a request only while valid reports true.
// Cancelling a context is not enough for that, since a process that was frozen may write before its timers fire.
func WithLease(ctx context.Context, valid func() bool) context.Context {
	return context.WithValue(ctx, leaseKey{}, valid)
}

// LeaseOf returns the function that was given to [WithLease], or nil.
func LeaseOf(ctx context.Context) (valid func() bool) {
	valid, _ = ctx.Value(leaseKey{}).(func() bool)
	return valid
}

// A Route says where a topic's messages go.
type Route struct {
	// Err, unless nil, is why the topic cannot be used now. It may be a [*HoldError].
	Err error
	// TopicID tells the topic from an earlier one of the same name. It is empty if the log has no such ids.
	TopicID string
	// Leaders names each partition's leader, with "" for none.
	Leaders []string
	// Partition returns where a key that is not nil goes among count partitions. Calls do not overlap.
	Partition func(key []byte, count int) int
}

// An Extent is the first offset that a partition holds, and the one after its last acknowledged record.
type Extent struct{ Start, End int64 }

// A Batch is the oldest unpublished messages of one partition, in order.
type Batch struct {
	Topic     string
	Partition int
	Messages  []*Message

	// Sent is set to how many messages, from the first, all in-sync replicas have acknowledged.
	// The rest are offered again. With no Err it may be zero, as while a refused batch is being split.
	Sent int
	// Offset is set to the first message's offset, or -1.
	Offset int64
	// Time is set to the timestamp that the acknowledged records were given.
	Time time.Time
	// Err is set if nothing was acknowledged. A [*HoldError] with [state.HeldTooLarge] or [state.HeldInvalid]
	// refuses the first message for good. After any other error the relay tries again.
	Err error
}

// A QuotaError is the result of a batch that was not sent, because its broker has asked this client to wait.
type QuotaError struct {
	Broker string
	Wait   time.Duration
}

func (e *QuotaError) Error() string {
	return fmt.Sprintf("this client is over its quota on broker %s, which has it wait %v", e.Broker, e.Wait.Round(time.Millisecond))
}

// A HoldError is a publisher's error with a known reason. Any other error counts as [state.HeldUnavailable].
type HoldError struct {
	Reason state.Reason
	Err    error
}

func (e *HoldError) Error() string { return e.Err.Error() }

func (e *HoldError) Unwrap() error { return e.Err }

// A Publisher is the relay's way to Kafka.
type Publisher interface {
	// Open returns a session for one Run, which closes it. It does no I/O.
	Open() Session
	// OpenShared returns connections that many outboxes' sessions share. It does no I/O.
	OpenShared() Shared
}

// Shared is a bounded number of connections to each broker. One session's new epoch, lost lease or
// cancelled request does no harm to another's. Its methods and its sessions' may be called side by side.
type Shared interface {
	// Open returns a session with a producer id, epoch and sequence numbers of its own. It does no I/O.
	// Closing the session leaves the connections open.
	Open() Session
	// Close ends the connections. Call it after the last call on any session has returned.
	Close()
}

package kafkaio

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/consume"
)

// SourceConfig tunes a [Source]. The zero value is the default.
type SourceConfig struct {
	// Group is the consumer group's id. Empty means the inbox's TopicPrefix and name.
	Group string
	// Topics are consumed as well as those that the handlers name. The inbox's TopicPrefix is put before each.
	Topics []string

	// A group starts at the earliest offset of a topic on which it has no offsets, unless one of
	// the next three is set. The start is logged and committed, so a restart does not move it.

	// StartAtLatest passes over the records that are there already. Partitions that are added
	// later, and topics that appear while the consumer waits for them, are read from their start.
	StartAtLatest bool
	// StartAtTime starts at the first record whose timestamp is at or after it.
	StartAtTime time.Time
	// StartFromGroup starts where that group has got to. Stop its members first. If it has no
	// offsets at all, the source reports that and waits.
	StartFromGroup string

	// InstanceID makes the replica a static member. When it stops, its partitions wait for SessionTimeout, and a
	// process with the same id takes them over without a rebalance. Give each replica an id that outlasts a restart,
	// such as a StatefulSet pod's name. If two run with one id, the earlier one's Run returns an error.
	InstanceID string
	// SessionTimeout is how long the group waits for a silent member before it moves that member's
	// partitions. Brokers refuse less than group.min.session.timeout.ms, 6s by default. Zero means 8s,
	// or 45s with an InstanceID.
	SessionTimeout time.Duration
	// RefreshInterval is how often to look for new topics and partitions. Heartbeats, which bring word of
	// a rebalance, go that often or eight times in a session, whichever is more. Zero means 3s.
	RefreshInterval time.Duration
	// MaxBufferedBytes bounds the batches that are fetched and not yet unpacked, for all partitions together. Each
	// broker may add one batch that is larger than its part of that. Zero means 32 MiB.
	MaxBufferedBytes int
	// MaxBatchBytes bounds the memory that one batch takes when unpacked. A larger batch is not
	// skipped: its partition waits, and the fault is reported. Zero means 64 MiB.
	MaxBatchBytes int
}

// A Source reads topics as a member of a consumer group. Give it to the inbox's Run.
type Source struct{ source *consume.Source }

var _ transport.Replayer = (*Source)(nil)

// Source returns a source and starts nothing. Consume returns the error if cfg is not valid.
func (c *Client) Source(cfg SourceConfig) *Source {
	return &Source{consume.NewSource(c.cluster, c.shared, consume.Config(cfg))}
}

// Group returns the id of a consumer's group. Only the inbox calls it.
func (s *Source) Group(consumer string) string { return s.source.Group(consumer) }

// Consume implements inbox.Source. Only the inbox calls it.
func (s *Source) Consume(ctx context.Context, sub transport.Subscription, work func(context.Context, transport.Assigned)) error {
	return s.source.Consume(ctx, sub, work)
}

// Bounds finds the offsets of a replay. Only the inbox calls it.
func (s *Source) Bounds(ctx context.Context, topic string, from, to time.Time) ([]transport.Span, error) {
	return s.source.Bounds(ctx, topic, from, to)
}

// Read fetches the records of a replay. Only the inbox calls it.
func (s *Source) Read(ctx context.Context, span transport.Span) (transport.Fetched, error) {
	return s.source.Read(ctx, span)
}

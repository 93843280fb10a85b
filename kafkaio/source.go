package kafkaio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
)

// SourceConfig tunes a [Source]. The zero value is the default.
type SourceConfig struct {
	// Group is the consumer group's id. Empty means the inbox's name.
	Group string
	// Topics are consumed as well as those that the handlers name.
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

	// SessionTimeout is how long the group waits for a silent member before it moves that member's
	// partitions. Brokers refuse less than group.min.session.timeout.ms, 6s by default. Zero means 8s.
	SessionTimeout time.Duration
	// RefreshInterval is how often to look for new topics and partitions. Heartbeats, which bring word of
	// a rebalance, go that often or eight times in a session, whichever is more. Zero means 3s.
	RefreshInterval time.Duration
	// MaxBufferedBytes bounds the records that are fetched ahead, for all partitions together. At the
	// bound, only partitions whose worker is waiting are fetched. Zero means 32 MiB.
	MaxBufferedBytes int
	// MaxBatchBytes bounds the memory that one batch takes when unpacked. A larger batch is not
	// skipped: its partition waits, and the fault is reported. Zero means 64 MiB.
	MaxBatchBytes int
}

// A Source reads topics as a member of a consumer group. Give it to the inbox's Run.
type Source struct {
	client *Client
	cfg    SourceConfig
	// unpacking has a slot for each batch that may be unpacked at once.
	unpacking chan struct{}
}

var (
	_ inbox.Source       = (*Source)(nil)
	_ transport.Replayer = (*Source)(nil)
)

// Source returns a source and starts nothing. Consume returns the error if cfg is not valid.
func (c *Client) Source(cfg SourceConfig) *Source {
	cfg.Topics = slices.Clone(cfg.Topics)
	cfg.SessionTimeout = cmp.Or(cfg.SessionTimeout, 8*time.Second)
	cfg.RefreshInterval = cmp.Or(cfg.RefreshInterval, 3*time.Second)
	cfg.MaxBufferedBytes = cmp.Or(cfg.MaxBufferedBytes, 32<<20)
	cfg.MaxBatchBytes = cmp.Or(cfg.MaxBatchBytes, 64<<20)
	return &Source{client: c, cfg: cfg, unpacking: make(chan struct{}, min(4, runtime.GOMAXPROCS(0)))}
}

// Consume implements [inbox.Source].
func (s *Source) Consume(ctx context.Context, sub transport.Subscription, work func(context.Context, transport.Partition)) error {
	group := cmp.Or(s.cfg.Group, sub.Consumer)
	topics := slices.Concat(sub.Topics, s.cfg.Topics)
	slices.Sort(topics)
	topics = slices.Compact(topics)
	err := s.cfg.check(group, topics)
	if err == nil {
		m := &member{
			source: s, group: group, topics: topics, work: work,
			pool:   s.client.newPool(),
			log:    sub.Logger.With("group", group),
			health: newHealth(func(fault error) { sub.Report(group, fault) }),
		}
		defer m.pool.close()
		err = m.run(ctx)
	}
	if err != nil {
		return fmt.Errorf("kafkaio: consume as group %q: %w", group, err)
	}
	return nil
}

func (cfg *SourceConfig) check(group string, topics []string) error {
	starts := 0
	for _, set := range []bool{cfg.StartAtLatest, !cfg.StartAtTime.IsZero(), cfg.StartFromGroup != ""} {
		if set {
			starts++
		}
	}
	switch {
	case group == "" || len(group) > maxName || len(cfg.StartFromGroup) > maxName:
		return fmt.Errorf("a group id must have 1 to %d bytes", maxName)
	case len(topics) == 0:
		return errors.New("there are no topics; register a handler that names one, or set SourceConfig.Topics")
	case starts > 1:
		return errors.New("set only one of StartAtLatest, StartAtTime and StartFromGroup")
	case cfg.StartFromGroup == group:
		return errors.New("StartFromGroup names the group itself; leave it empty")
	case cfg.SessionTimeout < 100*time.Millisecond || cfg.RefreshInterval < time.Millisecond:
		return errors.New("SessionTimeout must be at least 100ms and RefreshInterval at least 1ms, or zero for the default")
	case cfg.MaxBufferedBytes < 0 || cfg.MaxBatchBytes < 0:
		return errors.New("MaxBufferedBytes and MaxBatchBytes cannot be negative")
	}
	for _, topic := range topics {
		if err := wire.CheckTopic(topic); err != nil {
			return fmt.Errorf("a topic's name %w", err)
		}
	}
	return nil
}

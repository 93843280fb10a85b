package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// Config converts from kafkaio.SourceConfig, which describes the fields.
type Config struct {
	Group  string
	Topics []string

	StartAtLatest  bool
	StartAtTime    time.Time
	StartFromGroup string

	InstanceID       string
	SessionTimeout   time.Duration
	RefreshInterval  time.Duration
	MaxBufferedBytes int
	MaxBatchBytes    int
}

// The bounds of a group id and of an instance id, in bytes.
const maxName, maxInstanceID = 255, 200

// A Source reads topics as a member of a consumer group, and old records outside it.
type Source struct {
	cfg     Config
	cluster *broker.Config
	// shared is for replays. Each Consume has a pool of its own.
	shared *broker.Pool
	// decoding has a slot for each batch that may be decoded at once.
	decoding wait.Slots
	// instances has the instance id under which each group's consumer last joined.
	instances sync.Map
}

// NewSource fills in cfg's defaults. Consume checks it.
func NewSource(cluster *broker.Config, shared *broker.Pool, cfg Config) *Source {
	cfg.Topics = slices.Clone(cfg.Topics)
	if cfg.InstanceID != "" {
		cfg.SessionTimeout = cmp.Or(cfg.SessionTimeout, 45*time.Second)
	}
	cfg.SessionTimeout = cmp.Or(cfg.SessionTimeout, 8*time.Second)
	cfg.RefreshInterval = cmp.Or(cfg.RefreshInterval, 3*time.Second)
	cfg.MaxBufferedBytes = cmp.Or(cfg.MaxBufferedBytes, 32<<20)
	cfg.MaxBatchBytes = cmp.Or(cfg.MaxBatchBytes, 64<<20)
	return &Source{cfg: cfg, cluster: cluster, shared: shared, decoding: wait.NewSlots(min(4, runtime.GOMAXPROCS(0)))}
}

// Group returns the id of a consumer's group.
func (s *Source) Group(consumer string) string { return cmp.Or(s.cfg.Group, consumer) }

// Consume takes part in the group until ctx ends, as inbox.Source describes.
func (s *Source) Consume(ctx context.Context, sub transport.Subscription, work func(context.Context, transport.Assigned)) error {
	group := s.Group(sub.Consumer)
	topics := slices.Clone(sub.Topics)
	for _, bare := range s.cfg.Topics {
		topics = append(topics, wire.Prefix(sub.TopicPrefix).Add(bare))
	}
	slices.Sort(topics)
	sub.Topics = slices.Compact(topics)
	err := s.cfg.check(group, sub.Topics)
	if err == nil {
		err = s.consume(ctx, group, sub, work)
	}
	if err != nil {
		return fmt.Errorf("kafkaio: consume as group %q: %w", group, err)
	}
	return nil
}

func (s *Source) consume(ctx context.Context, group string, sub transport.Subscription, work func(context.Context, transport.Assigned)) error {
	// Fetches keep the plain client id, which quotas may be set for.
	named := *s.cluster
	if named.ClientID = clientIDOf(named.ClientID, sub.Party); sub.Party.ID != "" && partyOf(named.ClientID) != sub.Party {
		return fmt.Errorf("the party %q does not fit in a client id", sub.Party)
	}
	pool := broker.NewPool(s.cluster)
	m := &member{
		cfg: &s.cfg, sub: sub, work: work, pool: pool,
		coordinator: &coordinator{pool: broker.NewPool(&named), finder: pool, group: group, instance: instanceOf(s.cfg.InstanceID, sub.Party)},
		log:         sub.Logger.With("group", group),
		faults:      newFaultReporter(func(fault error) { sub.Report(group, fault) }),
	}
	defer m.pool.Close()
	defer m.coordinator.pool.Close()
	// A static member that changes its party is a new one, and the old one would keep the partitions.
	if last, ok := s.instances.Swap([2]string{group, sub.Consumer}, m.coordinator.instance); ok && last != m.coordinator.instance {
		m.leave(ctx, "", last.(string))
	}
	return m.run(ctx, s.decoding)
}

func (cfg *Config) check(group string, topics []string) error {
	starts := 0
	for _, set := range []bool{cfg.StartAtLatest, !cfg.StartAtTime.IsZero(), cfg.StartFromGroup != ""} {
		if set {
			starts++
		}
	}
	switch {
	case group == "" || len(group) > maxName || len(cfg.StartFromGroup) > maxName:
		return fmt.Errorf("a group id must have 1 to %d bytes", maxName)
	case cfg.InstanceID != "" && (len(cfg.InstanceID) > maxInstanceID || wire.CheckTopic(cfg.InstanceID) != nil):
		return fmt.Errorf("an InstanceID must have at most %d letters, digits, dots, dashes and underscores", maxInstanceID)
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

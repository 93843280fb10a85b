package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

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

	SessionTimeout   time.Duration
	RefreshInterval  time.Duration
	MaxBufferedBytes int
	MaxBatchBytes    int
}

// maxName bounds a group id, in bytes.
const maxName = 255

// A Source reads topics as a member of a consumer group, and old records outside it.
type Source struct {
	cfg     Config
	cluster *broker.Config
	// shared is for replays. Each Consume has a pool of its own.
	shared *broker.Pool
	// decoding has a slot for each batch that may be decoded at once.
	decoding slots
}

// NewSource fills in cfg's defaults. Consume checks it.
func NewSource(cluster *broker.Config, shared *broker.Pool, cfg Config) *Source {
	cfg.Topics = slices.Clone(cfg.Topics)
	cfg.SessionTimeout = cmp.Or(cfg.SessionTimeout, 8*time.Second)
	cfg.RefreshInterval = cmp.Or(cfg.RefreshInterval, 3*time.Second)
	cfg.MaxBufferedBytes = cmp.Or(cfg.MaxBufferedBytes, 32<<20)
	cfg.MaxBatchBytes = cmp.Or(cfg.MaxBatchBytes, 64<<20)
	return &Source{cfg: cfg, cluster: cluster, shared: shared, decoding: make(slots, min(4, runtime.GOMAXPROCS(0)))}
}

// Consume takes part in the group until ctx ends, as inbox.Source describes.
func (s *Source) Consume(ctx context.Context, sub transport.Subscription, work func(context.Context, transport.Assigned)) error {
	group := cmp.Or(s.cfg.Group, sub.Consumer)
	topics := slices.Concat(sub.Topics, s.cfg.Topics)
	slices.Sort(topics)
	topics = slices.Compact(topics)
	err := s.cfg.check(group, topics)
	if err == nil {
		pool := broker.NewPool(s.cluster)
		defer pool.Close()
		m := &member{
			cfg: &s.cfg, decoding: s.decoding, pool: pool, group: group, topics: topics, work: work,
			coordinator: &coordinator{pool: pool, group: group},
			log:         sub.Logger.With("group", group),
			faults:      newFaultReporter(func(fault error) { sub.Report(group, fault) }),
		}
		err = m.run(ctx)
	}
	if err != nil {
		return fmt.Errorf("kafkaio: consume as group %q: %w", group, err)
	}
	return nil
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

// slots bounds how many goroutines do something at once.
type slots chan struct{}

// acquire reports false if ctx ended first.
func (s slots) acquire(ctx context.Context) bool {
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s slots) release() { <-s }

package kafkaio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/relay"
)

// PublisherConfig tunes a relay's publisher. The zero value is ready to use.
type PublisherConfig struct {
	// Source is the CloudEvents source of messages that have none. Empty means "/postroom".
	Source string
	// Compression is none, gzip, snappy, lz4 or zstd. Empty means none.
	Compression string
	// Partitioner is how keys map to partitions. Empty means [JavaPartitioner].
	Partitioner Partitioner
	// TopicPartitioners overrides Partitioner by topic.
	TopicPartitioners map[string]Partitioner
	// CreateTopics, unless nil, has missing topics created like this. Its Name is ignored.
	// Otherwise their messages wait until someone creates them.
	CreateTopics *TopicSpec
}

// Publisher returns what a relay publishes through. It waits for all in-sync replicas, as an idempotent
// producer. Where the cluster allows it the transactional id "postroom-" plus the outbox's id, brokers
// also refuse a relay that was replaced. It uses no transactions.
func (c *Client) Publisher(cfg PublisherConfig) (relay.Publisher, error) {
	p, err := newPublisher(c, cfg)
	if err != nil {
		return nil, fmt.Errorf("kafkaio: publisher: %w", err)
	}
	return p, nil
}

type publisher struct {
	client *Client
	cfg    PublisherConfig
	codec  compress.Compression
}

func newPublisher(c *Client, cfg PublisherConfig) (*publisher, error) {
	codec, ok := map[string]compress.Compression{
		"": compress.None, "none": compress.None, "gzip": compress.Gzip, "snappy": compress.Snappy, "lz4": compress.Lz4, "zstd": compress.Zstd,
	}[strings.ToLower(cfg.Compression)]
	if !ok {
		return nil, fmt.Errorf("the compression is %q; use none, gzip, snappy, lz4 or zstd", cfg.Compression)
	}
	cfg.Source = cmp.Or(cfg.Source, wire.DefaultSource)
	if len(cfg.Source) > wire.MaxName || !utf8.ValidString(cfg.Source) || strings.ContainsFunc(cfg.Source, unicode.IsControl) {
		return nil, fmt.Errorf("the source must be at most %d bytes of UTF-8 without control characters", wire.MaxName)
	}
	if err := cfg.Partitioner.check(); err != nil {
		return nil, err
	}
	cfg.TopicPartitioners = maps.Clone(cfg.TopicPartitioners)
	for topic, p := range cfg.TopicPartitioners {
		if err := p.check(); err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
	}
	if spec := cfg.CreateTopics; spec != nil {
		if spec.Partitions < 0 || spec.Partitions > math.MaxInt32 || spec.Replication < 0 || spec.Replication > math.MaxInt16 {
			return nil, fmt.Errorf("new topics cannot have %d partitions with %d replicas", spec.Partitions, spec.Replication)
		}
		cfg.CreateTopics = &TopicSpec{Partitions: spec.Partitions, Replication: spec.Replication, Settings: maps.Clone(spec.Settings)}
	}
	return &publisher{client: c, cfg: cfg, codec: codec}, nil
}

func (p *publisher) Open() transport.Session {
	return &publishSession{publisher: p, pool: p.client.newPool(), creations: map[string]creation{}, encoders: make(chan *batchEncoder, 4)}
}

type publishSession struct {
	*publisher
	pool     *pool
	producer producer
	// encoders are idle. A sync.Pool would lose their buffers to the collector many times a second.
	encoders chan *batchEncoder

	mu      sync.Mutex
	streams map[streamID]*stream
	// forgotten is the identity at the time when a stream was last forgotten.
	forgotten identity
	creations map[string]creation
}

// A creation is the last attempt to create a topic.
type creation struct {
	at  time.Time
	err error
}

// createEvery spaces the attempts to create one topic.
const createEvery = 10 * time.Second

func (s *publishSession) Close() { s.pool.close() }

func (s *publishSession) Routes(ctx context.Context, topics []string) ([]transport.Route, error) {
	s.forgetStreams(time.Now().Add(-streamsFor))
	l, err := s.pool.layout(ctx, topics...)
	if err == nil && s.createMissing(ctx, l, topics) {
		l, err = s.pool.layout(ctx, topics...)
	}
	if err != nil {
		return nil, err
	}
	routes := make([]transport.Route, len(topics))
	for i, name := range topics {
		t := l.topics[name]
		if t.err != nil {
			routes[i].Err = s.topicError(name, t.err)
			continue
		}
		routes[i].Leaders = make([]string, len(t.partitions))
		for n, p := range t.partitions {
			routes[i].Leaders[n] = l.brokers[p.LeaderID]
		}
		routes[i].Partition = cmp.Or(s.cfg.TopicPartitioners[name], s.cfg.Partitioner).over(len(t.partitions))
	}
	return routes, nil
}

// createMissing reports whether it created a topic.
func (s *publishSession) createMissing(ctx context.Context, l *layout, topics []string) (created bool) {
	if s.cfg.CreateTopics == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, s.client.timeout) // the other topics' routes wait for this
	defer cancel()
	s.mu.Lock()
	maps.DeleteFunc(s.creations, func(_ string, c creation) bool { return time.Since(c.at) > createEvery })
	recent := maps.Clone(s.creations)
	s.mu.Unlock()
	for _, name := range topics {
		if _, tried := recent[name]; tried || ctx.Err() != nil || !errors.Is(l.topics[name].err, kafka.UnknownTopicOrPartition) {
			continue
		}
		spec := *s.cfg.CreateTopics
		spec.Name = name
		err := s.client.CreateTopic(ctx, spec)
		created = created || err == nil
		s.mu.Lock()
		s.creations[name] = creation{time.Now(), err}
		s.mu.Unlock()
	}
	return created
}

// topicError gives a broker's error about a topic its cause and the next step.
func (s *publishSession) topicError(topic string, err error) error {
	switch {
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		s.mu.Lock()
		defer s.mu.Unlock()
		if failed := s.creations[topic].err; failed != nil {
			return &transport.HoldError{Reason: state.HeldMissingTopic, Err: failed}
		}
		return &transport.HoldError{Reason: state.HeldMissingTopic, Err: fmt.Errorf("topic %q does not exist; create it", topic)}
	case errors.Is(err, kafka.InvalidTopic):
		return &transport.HoldError{Reason: state.HeldForbidden, Err: fmt.Errorf("topic %q is internal or its name is not allowed; discard its messages", topic)}
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		return &transport.HoldError{Reason: state.HeldForbidden, Err: fmt.Errorf("the relay may not write to topic %q; grant it Write", topic)}
	}
	return err
}

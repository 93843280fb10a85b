package kafkaio

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/kafkaio/internal/broker"
	"github.com/postroom/postroom/kafkaio/internal/produce"
)

// PublisherConfig tunes a relay's publisher. The zero value is ready to use.
type PublisherConfig struct {
	// Source is the CloudEvents source of messages that have none. Empty means "/postroom".
	Source string
	// Compression is none, gzip, snappy, lz4 or zstd. Empty means none.
	Compression string
	// MaxRequestBytes is the brokers' limit on one request, such as Event Hubs' 1,046,528. A message that does not fit
	// is held as too large. Zero means that the publisher finds a limit out when a broker keeps closing the connection.
	MaxRequestBytes int
	// Partitioner is how keys map to partitions. Empty means [JavaPartitioner].
	Partitioner Partitioner
	// TopicPartitioners overrides Partitioner by topic.
	TopicPartitioners map[string]Partitioner
	// CreateTopics, unless nil, has missing topics created like this. Its Name is ignored.
	// Otherwise their messages wait until someone creates them.
	CreateTopics *TopicSpec
}

// Publisher returns the relay.Publisher of this cluster. It waits for all in-sync replicas, as an idempotent
// producer. Where the cluster allows it the transactional id "postroom-" plus the outbox's id, brokers
// also refuse a relay that was replaced. It uses no transactions.
func (c *Client) Publisher(cfg PublisherConfig) (transport.Publisher, error) {
	checked, err := cfg.check()
	if err != nil {
		return nil, fmt.Errorf("kafkaio: publisher: %w", err)
	}
	return &produce.Publisher{Cluster: c.cluster, Config: *checked}, nil
}

func (cfg PublisherConfig) check() (*produce.Config, error) {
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
	if n := cfg.MaxRequestBytes; n != 0 && (n < produce.MinRequestBytes || n > math.MaxInt32) {
		return nil, fmt.Errorf("the maximum request size is %d bytes; use %d to %d, or zero for none", n, produce.MinRequestBytes, math.MaxInt32)
	}
	balancer, err := cfg.Partitioner.balancer()
	if err != nil {
		return nil, err
	}
	checked := &produce.Config{Source: cfg.Source, Codec: codec, MaxRequestBytes: cfg.MaxRequestBytes, Balancer: balancer, TopicBalancers: map[string]kafka.Balancer{}}
	for topic, p := range cfg.TopicPartitioners {
		if checked.TopicBalancers[topic], err = cmp.Or(p, cfg.Partitioner).balancer(); err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
	}
	if cfg.CreateTopics != nil {
		spec := broker.TopicSpec(*cfg.CreateTopics)
		if !spec.InRange() {
			return nil, fmt.Errorf("new topics cannot have %d partitions with %d replicas", spec.Partitions, spec.Replication)
		}
		spec.Settings = maps.Clone(spec.Settings)
		checked.CreateTopics = &spec
	}
	return checked, nil
}

// A Partitioner maps keys to partitions as another client does by default, so that keys stay
// where that client put them. Messages without a key go to any partition.
type Partitioner string

// The partitioners. Each hashes an empty key like any other, for KeyOrder's sake.
const (
	JavaPartitioner       Partitioner = "java"       // murmur2; also franz-go's
	LibrdkafkaPartitioner Partitioner = "librdkafka" // CRC-32; also its Python, .NET and Go wrappers'
	SaramaPartitioner     Partitioner = "sarama"     // FNV-1a; also kafka-go's Hash
)

func (p Partitioner) balancer() (kafka.Balancer, error) {
	switch p {
	case "", JavaPartitioner:
		return kafka.Murmur2Balancer{Consistent: true}, nil
	case LibrdkafkaPartitioner:
		return kafka.CRC32Balancer{Consistent: true}, nil
	case SaramaPartitioner:
		return &kafka.Hash{}, nil
	}
	return nil, fmt.Errorf("the partitioner is %q; use java, librdkafka or sarama", string(p))
}

package produce

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// Config holds a publisher's checked settings.
type Config struct {
	// Source is the CloudEvents source of messages that have none.
	Source string
	Codec  compress.Compression
	// MaxRequestBytes is zero for no limit.
	MaxRequestBytes int
	// Balancer maps keys to partitions, except on the topics in TopicBalancers.
	Balancer       kafka.Balancer
	TopicBalancers map[string]kafka.Balancer
	// CreateTopics is nil if missing topics are not to be created.
	CreateTopics *broker.TopicSpec
}

// A Publisher opens sessions.
type Publisher struct {
	Cluster *broker.Config
	Config  Config
}

// Open returns a session with connections of its own.
func (p *Publisher) Open() transport.Session {
	return p.open(broker.NewPool(p.Cluster))
}

// OpenShared returns connections for many sessions.
func (p *Publisher) OpenShared() transport.Shared { return &shared{p, broker.NewPool(p.Cluster)} }

type shared struct {
	publisher *Publisher
	pool      *broker.Pool
}

func (s *shared) Open() transport.Session { return borrowed{s.publisher.open(s.pool)} }
func (s *shared) Close()                  { s.pool.Close() }

type borrowed struct{ *session }

func (borrowed) Close() {}

func (p *Publisher) open(pool *broker.Pool) *session {
	return &session{
		cfg: &p.Config, pool: pool,
		router:   router{cfg: &p.Config, pool: pool, creations: map[string]creation{}},
		producer: producer{pool: pool},
		sizes:    requestSizes{max: cmp.Or(p.Config.MaxRequestBytes, math.MaxInt32), header: requestHeader + len(p.Cluster.ClientID), taken: usualRequestBytes},
		encoders: make(chan *batch.Encoder, 4),
	}
}

type session struct {
	cfg      *Config
	pool     *broker.Pool
	router   router
	producer producer
	states   stateTable
	sizes    requestSizes
	// cluster is the id that ClusterID last gave.
	cluster atomic.Pointer[string]
	// encoders are idle. A sync.Pool would lose their buffers to the collector many times a second.
	encoders chan *batch.Encoder
}

func (s *session) Close() { s.pool.Close() }

func (s *session) Routes(ctx context.Context, topics []string) ([]transport.Route, error) {
	s.states.forget(time.Now().Add(-keepStateFor), &s.producer)
	return s.router.routes(ctx, topics)
}

func (s *session) ClusterID(ctx context.Context) (string, error) {
	md, err := s.pool.Metadata(ctx)
	if err != nil {
		return "", err
	}
	s.cluster.Store(&md.ClusterID)
	return md.ClusterID, nil
}

func (s *session) BeginEpoch(ctx context.Context, outbox string) (fenced bool, err error) {
	s.pool.DropQuietSince(time.Now()) // whatever ended the last epoch may have silenced them
	if fenced, err = s.producer.begin(ctx, outbox); err != nil {
		return false, err
	}
	s.states.reset()
	if told := s.cluster.Swap(nil); told != nil && *told != s.producer.cluster {
		return false, errClusterChanged
	}
	return fenced, nil
}

func (s *session) Fence(ctx context.Context) error { return s.producer.fence(ctx) }

func (s *session) takeEncoder() *batch.Encoder {
	select {
	case e := <-s.encoders:
		return e
	default:
		return batch.NewEncoder(s.cfg.Source, s.cfg.Codec)
	}
}

func (s *session) keepEncoder(e *batch.Encoder) {
	e.Reset()
	select {
	case s.encoders <- e:
	default:
	}
}

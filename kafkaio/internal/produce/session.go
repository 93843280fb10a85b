package produce

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"

	"github.com/postroom/postroom/internal/transport"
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

type session struct {
	*base
	producer producer
	states   stateTable
	// cluster is the id that ClusterID last gave.
	cluster atomic.Pointer[string]
	// doubtedAt is when the epoch began or a batch last failed. What other sessions learnt of the cluster before that will not do.
	doubtedAt atomic.Pointer[time.Time]
}

func (s *session) Close() {
	if !s.pool.Shared() {
		s.pool.Close()
	}
}

func (s *session) doubtRoutes() { s.doubtedAt.Store(new(time.Now())) }

func (s *session) Routes(ctx context.Context, topics []string) ([]transport.Route, error) {
	s.states.forget(time.Now().Add(-keepStateFor), &s.producer)
	var since time.Time
	if at := s.doubtedAt.Load(); at != nil {
		since = *at
	}
	return s.router.routes(ctx, since, topics)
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
	// Whatever ended the last epoch may have silenced the connections. Shared ones are in others' use, which shows that.
	if !s.pool.Shared() {
		s.pool.DropQuietSince(time.Now())
	}
	s.doubtRoutes()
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

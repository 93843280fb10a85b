package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A router finds the leaders of topics' partitions, and creates missing topics if it is told to.
type router struct {
	cfg  *Config
	pool *broker.Pool

	mu        sync.Mutex
	creations map[string]creation
}

// A creation is the last attempt to create a topic.
type creation struct {
	at  time.Time
	err error
}

// createEvery spaces the attempts to create one topic.
const createEvery = 10 * time.Second

func (r *router) routes(ctx context.Context, topics []string) ([]transport.Route, error) {
	md, err := r.pool.Metadata(ctx, topics...)
	if err == nil && r.createMissing(ctx, md, topics) {
		md, err = r.pool.Metadata(ctx, topics...)
	}
	if err != nil {
		return nil, err
	}
	routes := make([]transport.Route, len(topics))
	for i, name := range topics {
		t := md.Topics[name]
		if t.Err != nil {
			routes[i].Err = r.topicError(name, t.Err)
			continue
		}
		routes[i].TopicID = t.ID.String()
		routes[i].Leaders = make([]string, len(t.Partitions))
		for n, p := range t.Partitions {
			routes[i].Leaders[n] = p.Leader
		}
		routes[i].Partition = partitionFunc(cmp.Or(r.cfg.TopicBalancers[name], r.cfg.Balancer))
	}
	return routes, nil
}

func (s *session) Extents(ctx context.Context, topic string, partitions int) ([]transport.Extent, error) {
	md, err := s.pool.Metadata(ctx, topic)
	if err != nil {
		return nil, err
	}
	all := broker.PartitionsOf(topic, partitions)
	starts, err := s.pool.OffsetsAt(ctx, md, all, broker.LogStart)
	if err != nil {
		return nil, err
	}
	ends, err := s.pool.OffsetsAt(ctx, md, all, broker.LogEnd)
	if err != nil {
		return nil, err
	}
	extents := make([]transport.Extent, partitions)
	for i, tp := range all {
		extents[i] = transport.Extent{Start: starts[tp], End: ends[tp]}
	}
	return extents, nil
}

// createMissing reports whether it created a topic.
func (r *router) createMissing(ctx context.Context, md *broker.Metadata, topics []string) (created bool) {
	if r.cfg.CreateTopics == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, r.pool.Timeout()) // the other topics' routes wait for this
	defer cancel()
	r.mu.Lock()
	maps.DeleteFunc(r.creations, func(_ string, c creation) bool { return time.Since(c.at) > createEvery })
	recent := maps.Clone(r.creations)
	r.mu.Unlock()
	for _, name := range topics {
		if _, tried := recent[name]; tried || ctx.Err() != nil || !md.Topics[name].Missing() {
			continue
		}
		spec := *r.cfg.CreateTopics
		spec.Name = name
		err := r.pool.CreateTopic(ctx, spec)
		created = created || err == nil
		r.mu.Lock()
		r.creations[name] = creation{time.Now(), err}
		r.mu.Unlock()
	}
	return created
}

// topicError gives a broker's error about a topic its cause and the next step.
func (r *router) topicError(topic string, err error) error {
	switch {
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		r.mu.Lock()
		defer r.mu.Unlock()
		if failed := r.creations[topic].err; failed != nil {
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

// partitionFunc returns [transport.Route.Partition].
func partitionFunc(balancer kafka.Balancer) func(key []byte, count int) int {
	var numbers []int
	return func(key []byte, count int) int {
		for len(numbers) < count {
			numbers = append(numbers, len(numbers))
		}
		return balancer.Balance(kafka.Message{Key: key}, numbers[:count]...)
	}
}

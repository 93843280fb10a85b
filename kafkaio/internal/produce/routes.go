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
	creations map[string]*creation
}

// A creation is the last attempt to create a topic.
type creation struct {
	// done is closed when the attempt has ended. Until then at is zero.
	done chan struct{}
	at   time.Time
	err  error
}

// createEvery spaces the attempts to create one topic.
const createEvery = 10 * time.Second

func (r *router) routes(ctx context.Context, since time.Time, topics []string) ([]transport.Route, error) {
	asked := time.Now()
	md, err := r.pool.RecentMetadata(ctx, since, topics...)
	if err == nil && r.createMissing(ctx, md, asked, topics) {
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

// createMissing reports whether a topic that md lacks has been created since md was asked for.
func (r *router) createMissing(ctx context.Context, md *broker.Metadata, asked time.Time, topics []string) (created bool) {
	if r.cfg.CreateTopics == nil {
		return false
	}
	bounded, cancel := context.WithTimeout(ctx, r.pool.Timeout()) // the other topics' routes wait for this
	defer cancel()
	for _, name := range topics {
		if bounded.Err() != nil || !md.Topics[name].Missing() {
			continue
		}
		c, ours := r.creationOf(name)
		if ours {
			spec := *r.cfg.CreateTopics
			spec.Name = name
			r.endCreation(name, r.pool.CreateTopic(bounded, spec), ctx.Err() != nil)
		}
		select {
		case <-c.done:
			created = created || c.err == nil && !c.at.Before(asked)
		case <-bounded.Done():
		}
	}
	return created
}

// creationOf returns the attempt that is running or recent, or else a new one, which the caller must make and end.
func (r *router) creationOf(topic string) (_ *creation, ours bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.creations, func(_ string, c *creation) bool { return !c.at.IsZero() && time.Since(c.at) > createEvery })
	if ours = r.creations[topic] == nil; ours {
		r.creations[topic] = &creation{done: make(chan struct{})}
	}
	return r.creations[topic], ours
}

// endCreation forgets an attempt that its session abandoned, so that another session tries at once.
func (r *router) endCreation(topic string, err error, abandoned bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.creations[topic]
	c.at, c.err = time.Now(), err
	if close(c.done); abandoned {
		delete(r.creations, topic)
	}
}

// topicError gives a broker's error about a topic its cause and the next step.
func (r *router) topicError(topic string, err error) error {
	switch {
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		r.mu.Lock()
		defer r.mu.Unlock()
		if c := r.creations[topic]; c != nil && c.err != nil {
			return &transport.HoldError{Reason: state.HeldMissingTopic, Err: c.err}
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

package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// An identity tells a topic from others of its name, as far as the brokers have ids.
type identity struct {
	cluster string
	topic   broker.TopicID
}

func identify(md *broker.Metadata, topic string) identity {
	return identity{md.ClusterID, md.Topics[topic].ID}
}

// differs is false where an id is missing on either side, as during the upgrade that brings ids.
func (a identity) differs(b identity) bool {
	var unknown identity
	return a.cluster != b.cluster && a.cluster != unknown.cluster && b.cluster != unknown.cluster ||
		a.topic != b.topic && a.topic != unknown.topic && b.topic != unknown.topic
}

// A topicWatch keeps a member's metadata fresh.
type topicWatch struct {
	m       *member
	lookups *batcher[none, string, *broker.Metadata]
	refresh wait.Signal // asks for new metadata soon
	// young has the names of topics that were made while we watched, so that all their records are new to the group.
	young sync.Map
	// seen belongs to the lookup in flight.
	seen map[string]struct{ present, former identity }
}

func newTopicWatch(m *member, t *tasks) *topicWatch {
	w := &topicWatch{m: m, refresh: wait.NewSignal(), seen: map[string]struct{ present, former identity }{}}
	w.lookups = newBatcher(t, w.send)
	return w
}

// lookUp returns fresh metadata of our topics and of more. By then the fetcher has acted on it.
func (w *topicWatch) lookUp(ctx context.Context, more ...string) (*broker.Metadata, error) {
	return w.lookups.ask(ctx, none{}, more...)
}

func (w *topicWatch) send(ctx context.Context, _ none, more []string) (*broker.Metadata, error) {
	ours := w.m.sub.Topics
	md, err := w.m.pool.Metadata(ctx, slices.Compact(slices.Sorted(slices.Values(slices.Concat(ours, more))))...)
	if err != nil {
		return nil, err
	}
	var missing []string
	var fault error
	for _, topic := range ours {
		switch t := md.Topics[topic]; {
		case t.Missing():
			missing = append(missing, topic)
			w.young.Store(topic, true)
		case t.Err == nil:
			w.note(md, topic)
		case fault == nil:
			fault = fmt.Errorf("topic %s: %w", topic, broker.Advise(t.Err))
		}
	}
	if len(missing) > 0 {
		fault = fmt.Errorf("waiting for topics that do not exist: %s; create them, and they are consumed without a restart", strings.Join(missing, ", "))
	}
	w.m.faults.set(part(rankTopics, ""), fault)
	w.m.fetcher.route(md)
	return md, nil
}

// note follows a topic's identity. A broker that is behind must not bring a deleted topic back.
func (w *topicWatch) note(md *broker.Metadata, topic string) {
	id, seen := identify(md, topic), w.seen[topic]
	switch {
	case !id.differs(seen.present):
		seen.present = id
	case id.cluster != seen.present.cluster:
		seen.present, seen.former = id, identity{}
	case id == seen.former:
		md.Topics[topic] = broker.TopicMetadata{Err: kafka.LeaderNotAvailable}
	default:
		seen.present, seen.former = id, seen.present
		w.young.Store(topic, true)
	}
	w.seen[topic] = seen
}

// watch follows partitions' leaders. On the group's leader it also starts a rebalance when topics
// or partitions come or go.
func (w *topicWatch) watch(ctx context.Context) {
	m, backoff := w.m, broker.NewBackoff()
	for {
		m.mu.Lock()
		as, planned := m.current, m.planned
		m.mu.Unlock()
		md, err := w.lookUp(ctx, slices.Collect(maps.Keys(planned))...)
		if err != nil {
			err = fmt.Errorf("look up the topics: %w", broker.Advise(err))
		}
		m.faults.set(part(rankBroker, ""), err)
		for topic, count := range planned {
			if err != nil || as.joining {
				break
			}
			if t := md.Topics[topic]; len(t.Partitions) != count && !errors.Is(t.Err, kafka.LeaderNotAvailable) {
				m.log.Info("a topic's partition count changed", "topic", topic, "from", count, "to", len(t.Partitions))
				m.requestRebalance(as)
			}
		}
		due := time.Now().Add(m.cfg.RefreshInterval)
		if !wait.Sleep(ctx, min(backoff.Next(), m.cfg.RefreshInterval)) { // so that requests for a refresh cannot flood the brokers
			return
		}
		if err != nil {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-w.refresh:
		case <-time.After(time.Until(due)):
			backoff.Reset()
		}
	}
}

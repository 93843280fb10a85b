package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

// Metadata is the cluster as one broker described it just now.
type Metadata struct {
	Controller int32
	Brokers    map[int32]string // addresses by node id
	Topics     map[string]TopicMetadata
}

// TopicMetadata describes a topic, or says why the broker could not.
type TopicMetadata struct {
	Err        error                        // a kafka.Error, such as UnknownTopicOrPartition
	Partitions []metadata.ResponsePartition // by number
}

// Missing reports whether the topic does not exist.
func (t TopicMetadata) Missing() bool { return errors.Is(t.Err, kafka.UnknownTopicOrPartition) }

// Leader returns the address of a partition's leader, or a kafka.Error that says why there is none.
func (md *Metadata) Leader(tp TopicPartition) (string, error) {
	t := md.Topics[tp.Topic]
	if t.Err != nil {
		return "", t.Err
	}
	if tp.Number < 0 || int(tp.Number) >= len(t.Partitions) {
		return "", kafka.UnknownTopicOrPartition
	}
	addr, ok := md.Brokers[t.Partitions[tp.Number].LeaderID]
	if !ok {
		return "", kafka.LeaderNotAvailable
	}
	return addr, nil
}

// Metadata asks a broker about topics. It is never answered from a cache, and never creates a topic.
func (p *Pool) Metadata(ctx context.Context, topics ...string) (*Metadata, error) {
	// A nil list would mean every topic.
	res, err := AskAny[*metadata.Response](ctx, p, &metadata.Request{TopicNames: append([]string{}, topics...)})
	if err != nil {
		return nil, err
	}
	md := &Metadata{
		Controller: res.ControllerID,
		Brokers:    make(map[int32]string, len(res.Brokers)),
		Topics:     make(map[string]TopicMetadata, len(topics)),
	}
	known := make([]string, len(res.Brokers))
	for i, b := range res.Brokers {
		known[i] = brokerAddr(b.Host, b.Port)
		md.Brokers[b.NodeID] = known[i]
	}
	for _, name := range topics {
		md.Topics[name] = TopicMetadata{Err: kafka.UnknownTopicOrPartition}
	}
	for _, t := range res.Topics {
		if t.ErrorCode != 0 {
			md.Topics[t.Name] = TopicMetadata{Err: kafka.Error(t.ErrorCode)}
			continue
		}
		slices.SortFunc(t.Partitions, func(a, b metadata.ResponsePartition) int { return int(a.PartitionIndex - b.PartitionIndex) })
		md.Topics[t.Name] = TopicMetadata{Partitions: t.Partitions}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(known) > 0 {
		p.known = known
	}
	if !slices.Contains(known, p.last) {
		p.last = "" // a broker that the cluster has dropped may have a stale view
	}
	return md, nil
}

// Coordinator returns the address of the broker in charge of a group or a transactional id.
func (p *Pool) Coordinator(ctx context.Context, kind kafka.CoordinatorKeyType, key string) (string, error) {
	res, err := AskAny[*findcoordinator.Response](ctx, p, &findcoordinator.Request{Key: key, KeyType: int8(kind)})
	if err != nil {
		return "", err
	}
	if res.ErrorCode != 0 {
		return "", fmt.Errorf("find the coordinator of %q: %w", key, kafka.Error(res.ErrorCode))
	}
	return brokerAddr(res.Host, res.Port), nil
}

func brokerAddr(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

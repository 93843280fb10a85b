package broker

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
)

// A TopicSpec describes a topic to create. It converts from kafkaio.TopicSpec, which describes the fields.
type TopicSpec struct {
	Name                    string
	Partitions, Replication int
	Settings                map[string]string
}

// InRange reports whether the protocol can express the spec's numbers.
func (s TopicSpec) InRange() bool {
	return s.Partitions >= 0 && s.Partitions <= math.MaxInt32 && s.Replication >= 0 && s.Replication <= math.MaxInt16
}

// CreateTopic creates a topic unless it exists.
func (p *Pool) CreateTopic(ctx context.Context, spec TopicSpec) error {
	if !spec.InRange() {
		return fmt.Errorf("kafkaio: create topic %q: %d partitions with %d replicas is out of range", spec.Name, spec.Partitions, spec.Replication)
	}
	topic := createtopics.RequestTopic{
		Name:              spec.Name,
		NumPartitions:     int32(cmp.Or(spec.Partitions, -1)),
		ReplicationFactor: int16(cmp.Or(spec.Replication, -1)),
	}
	for name, value := range spec.Settings {
		topic.Configs = append(topic.Configs, createtopics.RequestConfig{Name: name, Value: value})
	}
	req := &createtopics.Request{Topics: []createtopics.RequestTopic{topic}, TimeoutMs: Millis(p.cfg.Timeout * 3 / 4)}
	if err := p.RetryWhileMoving(ctx, func() error { return p.createTopic(ctx, req) }); err != nil {
		return fmt.Errorf("kafkaio: create topic %q: %w", spec.Name, err)
	}
	return nil
}

func (p *Pool) createTopic(ctx context.Context, req *createtopics.Request) error {
	name := req.Topics[0].Name
	md, err := p.Metadata(ctx, name)
	if err != nil || md.Topics[name].Err == nil {
		return err // an existing topic needs no permission to create it
	}
	addr, ok := md.Brokers[md.Controller]
	if !ok {
		return kafka.NotController
	}
	res, err := Ask[*createtopics.Response](ctx, p, addr, req)
	if err != nil {
		return err
	}
	for _, t := range res.Topics {
		if code := kafka.Error(t.ErrorCode); code != 0 && code != kafka.TopicAlreadyExists {
			return fmt.Errorf("the broker said %q: %w", t.ErrorMessage, Advise(code))
		}
	}
	return nil
}

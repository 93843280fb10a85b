package kafkaio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/postroom/postroom/internal/run/wait"
)

// A Broker is a member of the cluster.
type Broker struct {
	ID int
	// Addr is the address that the broker tells clients to use.
	Addr string
	// Err is why it did not answer there, or nil.
	Err error
}

// Brokers asks the cluster for its brokers, and then logs in to each, all on new connections.
// It fails only if none of the configured addresses answers.
func (c *Client) Brokers(ctx context.Context) ([]Broker, error) {
	p := c.newPool()
	defer p.close()
	l, err := p.layout(ctx)
	if err != nil {
		return nil, fmt.Errorf("kafkaio: list the brokers: %w", err)
	}
	brokers := make([]Broker, len(l.brokers))
	var asking sync.WaitGroup
	for i, id := range slices.Sorted(maps.Keys(l.brokers)) {
		asking.Go(func() {
			_, err := ask[*metadata.Response](ctx, p, l.brokers[id], &metadata.Request{TopicNames: []string{}})
			brokers[i] = Broker{ID: int(id), Addr: l.brokers[id], Err: err}
		})
	}
	asking.Wait()
	return brokers, nil
}

// A Topic is a topic's shape and the settings that bear on delivery.
type Topic struct {
	Name string
	// Exists is false for a missing topic, whose other fields are zero.
	Exists bool
	// Err is why the topic, or else only its settings, could not be read. It is usually a missing ACL.
	Err error

	Partitions int
	// Leaderless counts the partitions that can be neither read nor written now.
	Leaderless int
	// Replication and InSync are the fewest replicas, and in-sync replicas, of any partition.
	Replication, InSync int

	// MinInSync is min.insync.replicas.
	MinInSync int
	// UncleanElection is whether a replica that lacks acknowledged records may become leader.
	UncleanElection bool
	// Retention is retention.ms. It is negative if records never expire, as on a topic that is only compacted.
	Retention time.Duration
	// CleanupPolicy is "delete", "compact" or "compact,delete".
	CleanupPolicy string
	// MaxMessageBytes is the limit on a batch of records.
	MaxMessageBytes int
}

// Topics describes the named topics, in the order given. It creates none.
func (c *Client) Topics(ctx context.Context, names ...string) ([]Topic, error) {
	unique := slices.Compact(slices.Sorted(slices.Values(names)))
	l, err := c.shared.layout(ctx, unique...)
	if err != nil {
		return nil, fmt.Errorf("kafkaio: describe topics: %w", err)
	}
	byName := map[string]*Topic{}
	req := &describeconfigs.Request{}
	for _, name := range unique {
		byName[name] = shapeOf(l, name)
		if byName[name].Exists {
			req.Resources = append(req.Resources, describeconfigs.RequestResource{ResourceType: int8(kafka.ResourceTypeTopic), ResourceName: name})
		}
	}
	if len(req.Resources) > 0 {
		res, err := askAny[*describeconfigs.Response](ctx, c.shared, req)
		if err != nil {
			return nil, fmt.Errorf("kafkaio: describe topics: %w", err)
		}
		for _, r := range res.Resources {
			if t := byName[r.ResourceName]; t != nil {
				t.readSettings(r)
			}
		}
	}
	topics := make([]Topic, len(names))
	for i, name := range names {
		topics[i] = *byName[name]
	}
	return topics, nil
}

func shapeOf(l *layout, name string) *Topic {
	t, found := &Topic{Name: name}, l.topics[name]
	if found.err != nil {
		if !errors.Is(found.err, kafka.UnknownTopicOrPartition) {
			t.Err = fmt.Errorf("kafkaio: describe topic %q: %w", name, found.err)
		}
		return t
	}
	t.Exists, t.Partitions = true, len(found.partitions)
	for i, p := range found.partitions {
		if i == 0 {
			t.Replication, t.InSync = len(p.ReplicaNodes), len(p.IsrNodes)
		}
		t.Replication, t.InSync = min(t.Replication, len(p.ReplicaNodes)), min(t.InSync, len(p.IsrNodes))
		if _, ok := l.brokers[p.LeaderID]; !ok {
			t.Leaderless++
		}
	}
	return t
}

func (t *Topic) readSettings(r describeconfigs.ResponseResource) {
	if err := codeError(r.ErrorCode); err != nil {
		t.Err = fmt.Errorf("kafkaio: read the settings of topic %q, which takes the DescribeConfigs permission: %w", t.Name, err)
		return
	}
	settings := map[string]string{}
	for _, entry := range r.ConfigEntries {
		settings[entry.ConfigName] = entry.ConfigValue
	}
	// A setting that the broker leaves out stays zero.
	t.MinInSync, _ = strconv.Atoi(settings["min.insync.replicas"])
	t.MaxMessageBytes, _ = strconv.Atoi(settings["max.message.bytes"])
	t.UncleanElection = settings["unclean.leader.election.enable"] == "true"
	t.CleanupPolicy = settings["cleanup.policy"]
	ms, _ := strconv.ParseInt(settings["retention.ms"], 10, 64)
	t.Retention = time.Duration(ms) * time.Millisecond
	if ms < 0 || ms > math.MaxInt64/int64(time.Millisecond) || !strings.Contains(t.CleanupPolicy, "delete") {
		t.Retention = -1
	}
}

// A Lag is how far a group is behind on one partition.
type Lag struct {
	Topic     string
	Partition int
	// Committed is the group's next offset, or -1 if it has none.
	Committed int64
	// Start and End bound the committed records that the partition still holds.
	// A Committed from 0 to below Start means that retention removed unread records.
	Start, End int64
	// Behind counts the offsets left to read. Markers and compacted records count too.
	Behind int64
}

// Lag returns a group's lag on each partition of topics, sorted. With no topics, it takes those on
// which the group has offsets. Missing topics are left out.
func (c *Client) Lag(ctx context.Context, group string, topics ...string) ([]Lag, error) {
	var lags []Lag
	err := c.patiently(ctx, func() (err error) {
		lags, err = c.shared.lag(ctx, group, slices.Clone(topics))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("kafkaio: lag of group %q: %w", group, err)
	}
	return lags, nil
}

func (p *pool) lag(ctx context.Context, group string, topics []string) ([]Lag, error) {
	committed, err := p.committed(ctx, group)
	if err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		for tp := range committed {
			topics = append(topics, tp.topic)
		}
	}
	slices.Sort(topics)
	topics = slices.Compact(topics)
	l, err := p.layout(ctx, topics...)
	if err != nil {
		return nil, err
	}
	var partitions []topicPartition
	for _, name := range topics {
		t := l.topics[name]
		if t.err != nil && !errors.Is(t.err, kafka.UnknownTopicOrPartition) {
			return nil, fmt.Errorf("topic %q: %w", name, t.err)
		}
		partitions = append(partitions, partitionsOf(name, len(t.partitions))...)
	}
	starts, err := p.offsetsAt(ctx, l, partitions, logStart)
	if err != nil {
		return nil, err
	}
	ends, err := p.offsetsAt(ctx, l, partitions, stableEnd)
	if err != nil {
		return nil, err
	}
	lags := make([]Lag, len(partitions))
	for i, tp := range partitions {
		at, ok := committed[tp]
		if !ok {
			at = -1
		}
		lags[i] = Lag{Topic: tp.topic, Partition: int(tp.number), Committed: at, Start: starts[tp], End: ends[tp], Behind: max(0, ends[tp]-max(at, starts[tp]))}
	}
	return lags, nil
}

// A TopicSpec describes a topic to create.
type TopicSpec struct {
	Name string
	// Partitions and Replication are the cluster's defaults if zero.
	Partitions, Replication int
	// Settings are topic settings by Kafka's names, such as min.insync.replicas.
	Settings map[string]string
}

// CreateTopic creates a topic. If one of that name exists, it changes nothing and returns nil.
// Brokers may take a moment more to learn of a new topic.
func (c *Client) CreateTopic(ctx context.Context, spec TopicSpec) error {
	if spec.Partitions < 0 || spec.Partitions > math.MaxInt32 || spec.Replication < 0 || spec.Replication > math.MaxInt16 {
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
	req := &createtopics.Request{Topics: []createtopics.RequestTopic{topic}, TimeoutMs: millis(c.timeout * 3 / 4)}
	if err := c.patiently(ctx, func() error { return c.shared.createTopic(ctx, req) }); err != nil {
		return fmt.Errorf("kafkaio: create topic %q: %w", spec.Name, err)
	}
	return nil
}

func (p *pool) createTopic(ctx context.Context, req *createtopics.Request) error {
	name := req.Topics[0].Name
	l, err := p.layout(ctx, name)
	if err != nil || l.topics[name].err == nil {
		return err // an existing topic needs no permission to create it
	}
	addr, ok := l.brokers[l.controller]
	if !ok {
		return kafka.NotController
	}
	res, err := ask[*createtopics.Response](ctx, p, addr, req)
	if err != nil {
		return err
	}
	for _, t := range res.Topics {
		if code := kafka.Error(t.ErrorCode); code != 0 && code != kafka.TopicAlreadyExists {
			return fmt.Errorf("the broker said %q: %w", t.ErrorMessage, code)
		}
	}
	return nil
}

// patiently repeats do, for at most the client's timeout, while it fails because a role is moving.
func (c *Client) patiently(ctx context.Context, do func() error) error {
	deadline := time.Now().Add(c.timeout)
	for pause := newBackoff(); ; {
		err := do()
		if !moving(err) || time.Now().After(deadline) || !pause.Sleep(ctx) {
			return err
		}
	}
}

// moving reports whether err only means that a leader or a coordinator is changing, as is routine.
func moving(err error) bool {
	code, _ := errors.AsType[kafka.Error](err)
	switch code {
	case kafka.LeaderNotAvailable, kafka.NotLeaderForPartition, kafka.ReplicaNotAvailable, kafka.OffsetNotAvailable,
		kafka.FencedLeaderEpoch, kafka.UnknownLeaderEpoch, kafka.UnknownTopicOrPartition, kafka.NotController,
		kafka.GroupLoadInProgress, kafka.GroupCoordinatorNotAvailable, kafka.NotCoordinatorForGroup, kafka.RebalanceInProgress:
		return true
	default:
		return false
	}
}

func newBackoff() *wait.Backoff { return &wait.Backoff{Min: 25 * time.Millisecond, Max: time.Second} }

func millis(d time.Duration) int32 { return int32(min(d.Milliseconds(), math.MaxInt32)) }

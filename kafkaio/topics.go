package kafkaio

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A Topic is a topic's shape and the settings that bear on delivery.
type Topic struct {
	Name string
	// Exists is false for a missing topic, whose other fields are zero.
	Exists bool
	// Err is why the topic, or else only its settings, could not be read. It is usually a missing ACL.
	Err error

	// ID tells the topic from an earlier one of the same name. It and ClusterID are empty where the brokers have none.
	ID, ClusterID string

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
	md, err := c.shared.Metadata(ctx, unique...)
	if err != nil {
		return nil, fmt.Errorf("kafkaio: describe topics: %w", err)
	}
	byName := map[string]*Topic{}
	req := &describeconfigs.Request{}
	for _, name := range unique {
		byName[name] = shapeOf(md, name)
		if byName[name].Exists {
			req.Resources = append(req.Resources, describeconfigs.RequestResource{ResourceType: int8(kafka.ResourceTypeTopic), ResourceName: name})
		}
	}
	if len(req.Resources) > 0 {
		res, err := broker.AskAny[*describeconfigs.Response](ctx, c.shared, req)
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

func shapeOf(md *broker.Metadata, name string) *Topic {
	t, found := &Topic{Name: name}, md.Topics[name]
	if found.Err != nil {
		if !found.Missing() {
			t.Err = fmt.Errorf("kafkaio: describe topic %q: %w", name, found.Err)
		}
		return t
	}
	t.Exists, t.ID, t.ClusterID, t.Partitions = true, found.ID.String(), md.ClusterID, len(found.Partitions)
	for i, p := range found.Partitions {
		if i == 0 {
			t.Replication, t.InSync = p.Replicas, p.InSync
		}
		t.Replication, t.InSync = min(t.Replication, p.Replicas), min(t.InSync, p.InSync)
		if p.Leader == "" {
			t.Leaderless++
		}
	}
	return t
}

func (t *Topic) readSettings(r describeconfigs.ResponseResource) {
	if err := broker.CodeError(r.ErrorCode); err != nil {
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
	return c.shared.CreateTopic(ctx, broker.TopicSpec(spec))
}

package testenv

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Brokers returns the addresses of the package's shared Kafka.
func Brokers(t testing.TB) []string {
	t.Helper()
	brokers, err := servers.Brokers()
	Must(t, err)
	return brokers
}

// Kafka returns an independent client of the shared Kafka. Pass kgo.SeedBrokers for another cluster.
func Kafka(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(Brokers(t)...)}, opts...)...)
	Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// Topic creates a topic with a new name in the shared Kafka.
func Topic(t testing.TB, partitions int) string {
	t.Helper()
	topic := Name("topic")
	CreateTopic(t, Kafka(t), topic, partitions, nil)
	return topic
}

// CreateTopic creates a topic and waits until each partition has a leader that answers.
func CreateTopic(t testing.TB, client *kgo.Client, topic string, partitions int, config map[string]string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	settings := map[string]*string{}
	for name, value := range config {
		settings[name] = &value
	}
	_, err := kadm.NewClient(client).CreateTopic(ctx, int32(partitions), -1, settings, topic)
	Must(t, err)
	awaitLeaders(ctx, t, client, topic, partitions)
}

// GrowTopic raises a topic's partition count, and waits as [CreateTopic] does.
func GrowTopic(t testing.TB, client *kgo.Client, topic string, partitions int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	answers, err := kadm.NewClient(client).UpdatePartitions(ctx, partitions, topic)
	Must(t, errors.Join(err, answers.Error()))
	awaitLeaders(ctx, t, client, topic, partitions)
}

// awaitLeaders is needed since Kafka's controller answers before the brokers know of a change.
func awaitLeaders(ctx context.Context, t testing.TB, client *kgo.Client, topic string, partitions int) {
	t.Helper()
	admin := kadm.NewClient(client)
	Eventually(t, "topic "+topic+" has leaders", func() bool {
		client.PurgeTopicsFromClient(topic) // or a cached "unknown topic" would be the answer
		ends, err := admin.ListEndOffsets(ctx, topic)
		return err == nil && ends.Error() == nil && len(ends[topic]) == partitions
	})
}

// Read returns a topic's committed records from its start, once enough reports true of them.
func Read(t testing.TB, brokers []string, topic string, enough func([]*kgo.Record) bool) []*kgo.Record {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MetadataMinAge(100*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))
	Must(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var records []*kgo.Record
	for !enough(records) {
		if ctx.Err() != nil {
			t.Fatalf("timed out reading %s, after %d records", topic, len(records))
		}
		records = append(records, client.PollFetches(ctx).Records()...)
	}
	return records
}

// Header returns the value of a record's first header of that name, or "".
func Header(r *kgo.Record, name string) string {
	for _, h := range r.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

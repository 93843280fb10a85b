package kafkaio_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/retry"
)

func TestClient_CreatesAndDescribesTopics(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	plain, table, missing := testenv.Name("plain"), testenv.Name("table"), testenv.Name("missing")
	settings := map[string]string{
		"retention.ms": "7200000", "max.message.bytes": "5000", "min.insync.replicas": "1", "unclean.leader.election.enable": "true",
	}
	for _, spec := range []kafkaio.TopicSpec{
		{Name: plain, Partitions: 3, Replication: 1, Settings: settings},
		{Name: plain, Partitions: 9},
		{Name: table, Settings: map[string]string{"cleanup.policy": "compact"}},
	} {
		testenv.Must(t, s.Client.CreateTopic(t.Context(), spec))
	}
	kafkatest.ExpectError(t, s.Client.CreateTopic(t.Context(), kafkaio.TopicSpec{Name: missing, Replication: 99}), "Replication Factor")

	var got []kafkaio.Topic
	testenv.Eventually(t, "the brokers know the topics", func() bool {
		var err error
		got, err = s.Client.Topics(t.Context(), plain, missing, table)
		testenv.Must(t, err)
		return got[0].MaxMessageBytes > 0 && got[2].MaxMessageBytes > 0
	})
	want := []kafkaio.Topic{{
		ID: got[0].ID, ClusterID: got[0].ClusterID,
		Name: plain, Exists: true, Partitions: 3, Replication: 1, InSync: 1, MinInSync: 1,
		UncleanElection: true, Retention: 2 * time.Hour, CleanupPolicy: "delete", MaxMessageBytes: 5000,
	}, {Name: missing}}
	if !slices.Equal(got[:2], want) {
		t.Errorf("got  %+v\nwant %+v", got[:2], want)
	}
	if got[2].Retention >= 0 || got[2].CleanupPolicy != "compact" || got[2].UncleanElection {
		t.Errorf("the compacted topic is %+v", got[2])
	}
}

func TestClient_Lag(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(2)
	s.Put(topic, 0, "a", "b", "c")
	s.Put(topic, 1, "d")
	if lags, err := s.Client.Lag(t.Context(), s.Group); err != nil || len(lags) != 0 {
		t.Errorf("a group that does not exist has the lag %v, %v", lags, err)
	}
	s.SetOffset(s.Group, topic, 0, 1)
	s.Begin(s.Transactor(), topic, "still open")
	got, err := s.Client.Lag(t.Context(), s.Group, topic, testenv.Name("missing"))
	want := []kafkaio.Lag{{Topic: topic, Committed: 1, End: 3, Behind: 2}, {Topic: topic, Partition: 1, Committed: -1, End: 1, Behind: 1}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestNoSilence_BrokersIsNotAnsweredFromACache(t *testing.T) {
	t.Parallel()
	s, proxy := kafkatest.ProxiedSite(t, 0)
	got, err := s.Client.Brokers(t.Context())
	if err != nil || !slices.Equal(got, []kafkaio.Broker{{Addr: proxy.Addr()}}) {
		t.Fatalf("got %v, %v", got, err)
	}
	_, err = s.Client.Topics(t.Context(), "any")
	testenv.Must(t, err)
	proxy.Down()
	_, err = s.Client.Brokers(t.Context())
	kafkatest.ExpectError(t, err, proxy.Addr())
	_, err = s.Client.Topics(t.Context(), "any")
	kafkatest.ExpectError(t, err, proxy.Addr())
}

func TestNoStall_SilentBootstrapAddress(t *testing.T) {
	t.Parallel()
	_, proxy := kafkatest.ProxiedSite(t, 0)
	proxy.Mute()
	client := kafkatest.ClientOf(t, kafkaio.Config{Brokers: []string{proxy.Addr(), kafkatest.FakeCluster(t).ListenAddrs()[0]}, Timeout: time.Hour})
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for range 4 { // the order is random
		_, err := client.Brokers(ctx)
		testenv.Must(t, err)
	}
}

func TestClassify(t *testing.T) {
	for _, c := range []struct {
		err   error
		class retry.Class
		code  string
	}{
		{io.EOF, retry.ClassNone, ""},
		{fmt.Errorf("send: %w", kafka.LeaderNotAvailable), retry.ClassRetryable, "kafka:5"},
		{protocol.NewErrNoLeader("t", 0), retry.ClassRetryable, "kafka:5"},
		{kafka.NotEnoughReplicas, retry.ClassRetryable, "kafka:19"},
		{kafka.NotEnoughReplicasAfterAppend, retry.ClassUnknown, "kafka:20"},
		{kafka.NotLeaderForPartition, retry.ClassUnknown, "kafka:6"},
		{kafka.RequestTimedOut, retry.ClassUnknown, "kafka:7"},
		{kafka.Error(9999), retry.ClassUnknown, "kafka:9999"},
		{kafka.MessageTooLargeError{}, retry.ClassPermanent, "kafka:10"},
		{kafka.TopicAuthorizationFailed, retry.ClassNeedsPerson, "kafka:29"},
		{kafka.WriteErrors{kafka.InvalidRecord, kafka.InvalidRecord}, retry.ClassPermanent, "kafka:87"},
		{kafka.WriteErrors{nil, kafka.LeaderNotAvailable}, retry.ClassUnknown, "kafka:partial"},
		{kafka.WriteErrors{kafka.LeaderNotAvailable, errors.New("other")}, retry.ClassUnknown, "kafka:partial"},
	} {
		if got := kafkaio.Classify(c.err); got.Class != c.class || got.Code != c.code {
			t.Errorf("%#v is %v %q, want %v %q", c.err, got.Class, got.Code, c.class, c.code)
		}
	}
}

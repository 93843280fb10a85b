//go:build realkafka

package kafkaio_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

const cooperative = "cooperative-sticky"

// relaxed spares the brokers the tests' usual twenty lookups a second.
var relaxed = kafkaio.SourceConfig{RefreshInterval: 300 * time.Millisecond}

func (k faultyKafka) site(t *testing.T) *kafkatest.Site {
	s := kafkatest.SiteAt(t, k.DirectBrokers(), kafkaio.Config{Brokers: k.Brokers(), Timeout: 3 * time.Second})
	s.Witness = s.Producer(kgo.ProduceRequestTimeout(2*time.Second), kgo.RequestTimeoutOverhead(2*time.Second), kgo.DisableIdempotentWrite())
	return s
}

func (k faultyKafka) testConsumerQuota(t *testing.T) {
	s := k.site(t)
	testenv.Must(t, k.SetQuota(t.Context(), s.Group, 0, 600_000))
	s.Client = kafkatest.ClientOf(t, kafkaio.Config{Brokers: k.Brokers(), ClientID: s.Group, Timeout: 2 * time.Second})
	s.Party = transport.Party{ID: "billing"}
	topic := s.Topic(1)
	want := kafkatest.Series(strings.Repeat("x", 1000), 3000)
	s.Send(s.Producer(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(100_000)), kafkatest.RecordsOf(topic, 0, want...)...)
	r := s.Read(kafkaio.SourceConfig{SessionTimeout: 2 * time.Second, RefreshInterval: time.Second}, topic)
	_ = r.AwaitFault("consumer_byte_rate")
	r.Expect(want...)
	r.AwaitHealthy()
	r.ExpectCalls(1)
	if r.Stop(); slices.ContainsFunc(r.Reports, func(fault error) bool { return fault != nil && !strings.Contains(fault.Error(), "quota") }) {
		t.Errorf("the faults were %v", r.Reports)
	}
}

func (k faultyKafka) testConsumerRemadeTopic(t *testing.T) {
	s := k.site(t)
	topic := s.Topic(1)
	s.Put(topic, 0, "old")
	remade := make(chan struct{})
	r := s.ReadWith(kafkaio.SourceConfig{RefreshInterval: time.Hour}, func(r *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		select {
		case <-remade:
		default: // it stands at offset 1, and has no fetch out that could see the topic go
			if _, err := p.Describe(ctx); err == nil && p.Commit(ctx, 1) == nil {
				<-remade
				if p.Commit(ctx, 1) == nil {
					t.Error("an offset of the old topic was committed")
				}
			}
			p.Begin(transport.Position{Next: 1, Epoch: transport.NoEpoch})
		}
		r.Drain(ctx, p)
	}, topic)
	s.AwaitOffset(topic, 0, 1)
	_, err := s.Admin.DeleteTopic(t.Context(), topic)
	testenv.Must(t, err)
	testenv.CreateTopic(t, s.Producer(), topic, 1, nil)
	s.Send(s.Producer(), kafkatest.RecordsOf(topic, 0, "new 0", "new 1")...)
	close(remade)
	r.Expect("new 0", "new 1")
}

func (k faultyKafka) testConsumerUnclean(t *testing.T) {
	s, topic := k.site(t), testenv.Name("topic")
	_, err := s.Admin.CreateTopic(t.Context(), 1, 2, map[string]*string{"min.insync.replicas": new("1")}, topic)
	testenv.Must(t, err)
	s.Put(topic, 0, "kept")
	// It stops after the record that will be lost, and goes on once the new log has grown past it.
	grown := make(chan struct{})
	r := s.ReadWith(kafkaio.SourceConfig{SessionTimeout: time.Minute, RefreshInterval: time.Second}, func(r *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		for got, err := p.Fetch(ctx, 1<<20); err == nil; got, err = p.Fetch(ctx, 1<<20) {
			r.Locked(func() { r.Records = append(r.Records, got.Records...) })
			if string(got.Records[len(got.Records)-1].Payload) == "lost" {
				select {
				case <-grown:
				case <-ctx.Done():
				}
				for p.Commit(ctx, got.Next) != nil && ctx.Err() == nil { // so the next call has to find the place by its epoch
				}
			}
		}
	}, topic)
	r.Expect("kept")
	testenv.Must(t, k.ElectUnclean(t.Context(), topic, 0, func() {
		s.Put(topic, 0, "lost")
		r.AwaitValue("lost")
	}))
	s.Put(topic, 0, "new 1", "new 2")
	close(grown)
	r.Expect("kept", "lost", "new 1", "new 2")
	r.ExpectLog("new leader lacks records")
}

// The broker leads the partition, coordinates the group, and is the only one that the client was given.
func (k faultyKafka) testConsumerCutOff(t *testing.T) {
	s := k.site(t)
	var (
		topic  string
		leader *stack.KafkaNode
	)
	// A broker that has been away coordinates no group, so both are drawn again.
	testenv.Eventually(t, "one broker leads a topic and coordinates a group", func() bool {
		var err error
		topic, s.Group = s.Topic(1), testenv.Name("group")
		leader, err = k.Leader(t.Context(), topic, 0)
		return err == nil && int(s.Admin.FindGroupCoordinators(t.Context(), s.Group)[s.Group].NodeID) == leader.ID
	})
	s.Client = kafkatest.ClientOf(t, kafkaio.Config{Brokers: k.Brokers()[leader.ID-1 : leader.ID]})
	r := s.Read(kafkaio.SourceConfig{RefreshInterval: 3 * time.Second}, topic)
	s.Put(topic, 0, "before")
	s.AwaitOffset(topic, 0, 1)

	leader.CutOff()
	defer leader.Reconnect()
	began := time.Now()
	testenv.Eventually(t, "the cluster has dropped the leader", func() bool {
		brokers, err := s.Client.Brokers(t.Context())
		return err == nil && len(brokers) == 2
	})
	s.Brokers = slices.Delete(k.DirectBrokers(), leader.ID-1, leader.ID)
	well := kafkatest.SiteAt(t, s.Brokers, kafkaio.Config{Brokers: s.Brokers})
	well.Group = s.Group
	well.Put(topic, 0, "after")
	well.AwaitOffset(topic, 0, 2)
	t.Logf("consumed and committed %v after the cut", time.Since(began))
	r.AwaitHealthy()
}

func (k faultyKafka) testConsumerStatic(t *testing.T) {
	s := k.site(t)
	topic, added := s.Topic(6), s.Topic(1)
	s.Party = transport.Party{ID: "billing", Rank: "1"}
	static := relaxed
	static.InstanceID = "pod-0"
	leading := s.Read(static, topic)
	leading.AwaitOwned(6)
	staying, other := s.Read(relaxed, topic), s.Neighbour(topic)
	other.AwaitOwned(2)
	staying.AwaitOwned(2)
	leading.AwaitOwned(2)
	s.AwaitGroup(3, cooperative)
	leading.ExpectCalls(6)
	var calls int
	staying.Locked(func() { calls = staying.Calls })

	leading.Stop()
	leading = s.Read(static, topic)
	leading.AwaitOwned(2)
	staying.ExpectCalls(calls)

	// Kafka hands the old assignment to a static member, whatever it asks for, and does not tell it that it leads.
	leading.Stop()
	s.Put(added, 0, "added")
	s.Read(static, topic, added).AwaitValue("added")
}

func (k faultyKafka) testConsumerBesideJava(t *testing.T) {
	s := k.site(t)
	topic := s.Topic(4)
	java := func(assignor string) (stop func()) {
		return testenv.Go(t, func(ctx context.Context) error {
			cmd := k.Java(ctx, "org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", k.Brokers()[0], "--topic", topic, "--group", s.Group,
				"--consumer-property", "partition.assignment.strategy=org.apache.kafka.clients.consumer."+assignor,
				"--consumer-property", "session.timeout.ms=3000", "--consumer-property", "heartbeat.interval.ms=300")
			cmd.Stderr = t.Output()
			if err := cmd.Run(); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	stop := java("CooperativeStickyAssignor")
	s.AwaitGroup(1, cooperative) // so Java leads
	r := s.Read(relaxed, topic)
	r.AwaitOwned(2)
	second := s.Read(relaxed, topic)
	second.AwaitOwned(1)
	second.Stop()
	stop()
	r.AwaitOwned(4)

	java("RangeAssignor")
	r.AwaitOwned(2)
	s.AwaitGroup(2, "range")
}

func (k faultyKafka) testConsumerBesideKIP848(t *testing.T) {
	s := k.site(t)
	versions, err := s.Admin.ApiVersions(t.Context())
	testenv.Must(t, err)
	const consumerGroupDescribe = 69
	if version, _ := versions.Sorted()[0].KeyMaxVersion(consumerGroupDescribe); version < 1 {
		t.Log("these brokers are older than Kafka 4")
		return
	}
	topic := s.Topic(6)
	cfg := relaxed
	cfg.SessionTimeout = 3 * time.Second
	s.Party = transport.Party{ID: "production", Rank: "1"}
	r := s.Read(cfg, topic)
	r.AwaitOwned(6)
	s.Neighbour(topic, kgo.ServerSideBalancer()).AwaitOwned(3)
	r.AwaitOwned(3)
	groups, err := s.Admin.DescribeConsumerGroups(t.Context(), s.Group)
	if g := groups[s.Group]; err != nil || g.Err != nil || len(g.Members) != 2 {
		t.Fatalf("the group was not converted: %+v, %v", g, err)
	}
	for p := range 6 {
		s.Put(topic, p, "x")
	}
	s.AwaitOffset(topic, r.AwaitRecords(3)[0].Partition, 1)
	r.ExpectCalls(6)

	s.Party = transport.Party{ID: "staging", Rank: "2"}
	s.Read(cfg, topic)
	_ = r.AwaitFault("each misses the messages that the other gets")
}

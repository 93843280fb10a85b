package consume_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

func TestNoSilence_DeadConnectionsAreReportedAndReplaced(t *testing.T) {
	t.Parallel()
	s, proxy := kafkatest.ProxiedSite(t, 500*time.Millisecond)
	topic := s.Topic(1)
	proxy.Down()
	r := s.Read(kafkaio.SourceConfig{SessionTimeout: time.Minute}, topic)
	if fault := r.AwaitFault(proxy.Addr()); isPartial(fault) {
		t.Errorf("an outage is a partial fault: %v", fault)
	}
	proxy.Up()
	s.Put(topic, 0, "after an outage at the start")
	s.AwaitOffset(topic, 0, 1)
	r.AwaitHealthy()

	var before int
	r.Locked(func() { before = len(r.Reports) })
	proxy.Swallow()
	s.Put(topic, 0, "after silence")
	r.AwaitBriefFault(before, "no answer in time")
	s.AwaitOffset(topic, 0, 2)
	r.AwaitHealthy()

	proxy.Reset()
	s.Put(topic, 0, "after a reset")
	s.AwaitOffset(topic, 0, 3)

	proxy.Down()
	_ = r.AwaitFault(proxy.Addr())
	s.Put(topic, 0, "during an outage")
	proxy.Up()
	r.Expect("after an outage at the start", "after silence", "after a reset", "during an outage")
	r.AwaitHealthy()
	if r.Stop(); r.Calls != 1 {
		t.Errorf("the partition was assigned %d times; broken connections should cost no rebalance", r.Calls)
	}
}

func TestSource_StopsDuringAHang(t *testing.T) {
	t.Parallel()
	s, proxy := kafkatest.ProxiedSite(t, time.Minute)
	topic := s.Topic(1)
	joined := s.Read(kafkaio.SourceConfig{SessionTimeout: 3 * time.Second}, topic)
	joined.AwaitOwned(1)
	proxy.Mute()
	connecting := s.Read(kafkaio.SourceConfig{}, topic)
	_ = joined.AwaitFault("no answer in time")
	expectQuickStop(t, connecting)
	expectQuickStop(t, joined)
}

func TestSource_SilentMembersPartitionsMove(t *testing.T) {
	t.Parallel()
	s, proxy := kafkatest.ProxiedSite(t, time.Second)
	topic := s.Topic(1)
	dead := s.Read(kafkaio.SourceConfig{SessionTimeout: time.Second}, topic)
	dead.AwaitOwned(1)
	proxy.Down()
	dead.Stop() // it cannot say goodbye
	proxy.Up()
	s.Put(topic, 0, "taken over")
	s.Read(kafkaio.SourceConfig{}, topic).Expect("taken over")
}

func TestSource_ExpelledMemberJoinsAgain(t *testing.T) {
	t.Parallel()
	s, proxy := kafkatest.ProxiedSite(t, time.Second)
	topic := s.Topic(1)
	r := s.Read(kafkaio.SourceConfig{SessionTimeout: 500 * time.Millisecond}, topic)
	r.AwaitOwned(1)
	proxy.Down()
	testenv.Eventually(t, "the group is empty", func() bool {
		groups, err := s.Admin.DescribeGroups(t.Context(), s.Group)
		return err == nil && len(groups[s.Group].Members) == 0
	})
	proxy.Up()
	r.Await("it is assigned anew", func() bool { return r.Calls > 1 })
	s.Put(topic, 0, "again")
	s.AwaitOffset(topic, 0, 1)
}

func TestKeyOrder_LeadersAndCoordinatorMove(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t, kfake.NumBrokers(3))
	topic := s.Topic(1)
	r := s.Read(kafkaio.SourceConfig{RefreshInterval: time.Hour}, topic) // only errors can tell it of a move
	values := kafkatest.Series("", 6)
	for i, value := range values {
		testenv.Must(t, fake.MoveTopicPartition(topic, 0, int32(i%3)))
		fake.RehashCoordinators()
		s.Put(topic, 0, value)
		r.AwaitValue(value)
	}
	s.AwaitOffset(topic, 0, 6)
	r.Expect(values...)
}

func TestNoStall_CoordinatorIsFoundWithoutTheConfiguredBroker(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t, kfake.NumBrokers(2))
	topic := s.Topic(1)
	given := fake.CoordinatorFor(s.Group)
	s.Client = kafkatest.ClientOf(t, kafkaio.Config{Brokers: s.Brokers[given : given+1]})
	r := s.Read(kafkaio.SourceConfig{}, topic)
	s.AwaitOffset(topic, 0, 0)
	testenv.Must(t, fake.RemoveNode(given))
	s.Put(topic, 0, "a")
	s.AwaitOffset(topic, 0, 1)
	r.AwaitHealthy()
}

func TestSource_NeverCreatesATopic(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t, kfake.AllowAutoTopicCreation())
	r := s.Read(kafkaio.SourceConfig{}, "absent")
	r.ExpectLog("joined")
	_ = r.AwaitFault("absent")
	_, err := s.Client.Topics(t.Context(), "absent")
	testenv.Must(t, err)
	if r.Stop(); fake.TopicInfo("absent") != nil {
		t.Error("the topic was created")
	}
}

func TestSource_CompactedLog(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t)
	testenv.CreateTopic(t, s.Witness, "table", 1, map[string]string{"cleanup.policy": "compact"})
	for _, batch := range []string{"a1 b1 c1", "b2 c2", "c3", "d1"} {
		records := kafkatest.RecordsOf("table", 0, strings.Fields(batch)...)
		for _, r := range records {
			r.Key = r.Value[:1]
		}
		s.Send(s.Witness, records...)
	}
	fake.Compact()
	s.SetOffset(s.Group, "table", 0, 1) // in a hole
	s.Read(kafkaio.SourceConfig{}, "table").Expect("b2", "c3", "d1")
	s.AwaitOffset("table", 0, 7)
}

func TestSource_OldestFetchVersions(t *testing.T) {
	t.Parallel()
	for _, version := range []int16{4, 5, 7, 9, 11, 12} {
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), version)
		s, _ := kafkatest.FakeSite(t, kfake.MaxVersions(versions))
		topic := s.Topic(1)
		s.Put(topic, 0, "a", "b")
		s.Read(kafkaio.SourceConfig{}, topic).Expect("a", "b")
	}
}

func TestNoSilence_RefusedPartitionIsReportedWhileOthersFlow(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t)
	open, closed := s.Topic(1), s.Topic(1)
	refusal := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: closed, Err: kerr.TopicAuthorizationFailed, Count: -1})
	s.Put(closed, 0, "closed")
	r := s.Read(kafkaio.SourceConfig{}, open, closed)
	_ = r.AwaitFault("grant Read on the topic")
	s.Put(open, 0, "open")
	r.Expect("open")
	refusal.Remove()
	r.Expect("open", "closed")
	r.AwaitHealthy()
}

func TestSource_ReadsAheadOnlyUpToTheBuffer(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t)
	topic := s.Topic(2)
	plain := s.Producer(kgo.ProducerBatchCompression(kgo.NoCompression()))
	for range 100 {
		s.Send(plain, kafkatest.RecordsOf(topic, 0, strings.Repeat("x", 10<<10))...)
	}
	var furthest atomic.Int64
	furthest.Store(-1) // one fetch, at offset 0, can fill the buffer
	fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		for _, p := range req.(*kmsg.FetchRequest).Topics[0].Partitions {
			if p.Partition == 0 {
				furthest.Store(p.FetchOffset)
			}
		}
		return nil, nil, false
	})
	release := make(chan struct{})
	r := s.ReadWith(kafkaio.SourceConfig{MaxBufferedBytes: 100 << 10}, func(r *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		if p.Number() == 0 {
			p.Begin(transport.Position{Epoch: transport.NoEpoch})
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		r.Drain(ctx, p)
	}, topic)
	for _, value := range kafkatest.Series("", 40) { // forty fetches, in which the stuck partition could have been read whole
		s.Put(topic, 1, value)
		r.AwaitValue(value)
	}
	if at := furthest.Load(); at < 0 || at > 10 {
		t.Errorf("the stuck partition was fetched up to record %d, and the buffer holds 10", at)
	}
	close(release)
	r.AwaitRecords(140)
}

func TestSource_WorkThatEndsEarlyResumesAtItsCommit(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(1)
	s.Put(topic, 0, "a", "b", "c")
	r := s.ReadWith(kafkaio.SourceConfig{}, func(r *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		if got, err := p.Fetch(ctx, 1<<20); err == nil && p.Commit(ctx, got.Records[0].Offset+1) == nil {
			r.Locked(func() { r.Records = append(r.Records, got.Records[0]) })
		}
	}, topic)
	r.Expect("a", "b", "c")
}

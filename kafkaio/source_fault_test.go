package kafkaio_test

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

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

func TestNoSilence_DeadConnectionsAreReportedAndReplaced(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedSite(t, 500*time.Millisecond)
	topic := s.topic(1)
	proxy.Down()
	r := s.read(kafkaio.SourceConfig{SessionTimeout: time.Minute}, topic)
	if fault := r.awaitFault(proxy.Addr()); isPartial(fault) {
		t.Errorf("an outage is a partial fault: %v", fault)
	}
	proxy.Up()
	s.put(topic, 0, "after an outage at the start")
	s.awaitOffset(topic, 0, 1)
	r.awaitHealthy()

	var before int
	r.locked(func() { before = len(r.reports) })
	proxy.Swallow()
	s.put(topic, 0, "after silence")
	r.awaitBriefFault(before, "no answer in time")
	s.awaitOffset(topic, 0, 2)
	r.awaitHealthy()

	proxy.Reset()
	s.put(topic, 0, "after a reset")
	s.awaitOffset(topic, 0, 3)

	proxy.Down()
	_ = r.awaitFault(proxy.Addr())
	s.put(topic, 0, "during an outage")
	proxy.Up()
	r.expect("after an outage at the start", "after silence", "after a reset", "during an outage")
	r.awaitHealthy()
	if r.stop(); r.calls != 1 {
		t.Errorf("the partition was assigned %d times; broken connections should cost no rebalance", r.calls)
	}
}

func TestSource_StopsDuringAHang(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedSite(t, time.Minute)
	topic := s.topic(1)
	joined := s.read(kafkaio.SourceConfig{SessionTimeout: 3 * time.Second}, topic)
	joined.awaitOwned(1)
	proxy.Mute()
	connecting := s.read(kafkaio.SourceConfig{}, topic)
	_ = joined.awaitFault("no answer in time")
	expectQuickStop(t, connecting)
	expectQuickStop(t, joined)
}

func TestSource_SilentMembersPartitionsMove(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedSite(t, time.Second)
	topic := s.topic(1)
	dead := s.read(kafkaio.SourceConfig{SessionTimeout: time.Second}, topic)
	dead.awaitOwned(1)
	proxy.Down()
	dead.stop() // it cannot say goodbye
	proxy.Up()
	s.put(topic, 0, "taken over")
	s.read(kafkaio.SourceConfig{}, topic).expect("taken over")
}

func TestSource_ExpelledMemberJoinsAgain(t *testing.T) {
	t.Parallel()
	s, proxy := proxiedSite(t, time.Second)
	topic := s.topic(1)
	r := s.read(kafkaio.SourceConfig{SessionTimeout: 500 * time.Millisecond}, topic)
	r.awaitOwned(1)
	proxy.Down()
	testenv.Eventually(t, "the group is empty", func() bool {
		groups, err := s.admin.DescribeGroups(t.Context(), s.group)
		return err == nil && len(groups[s.group].Members) == 0
	})
	proxy.Up()
	r.await("it is assigned anew", func() bool { return r.calls > 1 })
	s.put(topic, 0, "again")
	s.awaitOffset(topic, 0, 1)
}

func TestKeyOrder_LeadersAndCoordinatorMove(t *testing.T) {
	t.Parallel()
	s, fake := fakeSite(t, kfake.NumBrokers(3))
	topic := s.topic(1)
	r := s.read(kafkaio.SourceConfig{RefreshInterval: time.Hour}, topic) // only errors can tell it of a move
	values := series("", 6)
	for i, value := range values {
		testenv.Must(t, fake.MoveTopicPartition(topic, 0, int32(i%3)))
		fake.RehashCoordinators()
		s.put(topic, 0, value)
		r.awaitValue(value)
	}
	s.awaitOffset(topic, 0, 6)
	r.expect(values...)
}

func TestSource_NeverCreatesATopic(t *testing.T) {
	t.Parallel()
	s, fake := fakeSite(t, kfake.AllowAutoTopicCreation())
	r := s.read(kafkaio.SourceConfig{}, "absent")
	r.expectLog("joined")
	_ = r.awaitFault("absent")
	_, err := s.client.Topics(t.Context(), "absent")
	testenv.Must(t, err)
	if r.stop(); fake.TopicInfo("absent") != nil {
		t.Error("the topic was created")
	}
}

func TestSource_CompactedLog(t *testing.T) {
	t.Parallel()
	s, fake := fakeSite(t)
	testenv.CreateTopic(t, s.witness, "table", 1, map[string]string{"cleanup.policy": "compact"})
	for _, batch := range []string{"a1 b1 c1", "b2 c2", "c3", "d1"} {
		records := recordsOf("table", 0, strings.Fields(batch)...)
		for _, r := range records {
			r.Key = r.Value[:1]
		}
		s.send(s.witness, records...)
	}
	fake.Compact()
	s.setOffset(s.group, "table", 0, 1) // in a hole
	s.read(kafkaio.SourceConfig{}, "table").expect("b2", "c3", "d1")
	s.awaitOffset("table", 0, 7)
}

func TestSource_OldestFetchVersions(t *testing.T) {
	t.Parallel()
	for _, version := range []int16{4, 5, 7, 9} {
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), version)
		s, _ := fakeSite(t, kfake.MaxVersions(versions))
		topic := s.topic(1)
		s.put(topic, 0, "a", "b")
		s.read(kafkaio.SourceConfig{}, topic).expect("a", "b")
	}
}

func TestNoSilence_RefusedPartitionIsReportedWhileOthersFlow(t *testing.T) {
	t.Parallel()
	s, fake := fakeSite(t)
	open, closed := s.topic(1), s.topic(1)
	refusal := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: closed, Err: kerr.TopicAuthorizationFailed, Count: -1})
	s.put(closed, 0, "closed")
	r := s.read(kafkaio.SourceConfig{}, open, closed)
	_ = r.awaitFault("grant Read on the topic")
	s.put(open, 0, "open")
	r.expect("open")
	refusal.Remove()
	r.expect("open", "closed")
	r.awaitHealthy()
}

func TestSource_ReadsAheadOnlyUpToTheBuffer(t *testing.T) {
	t.Parallel()
	s, fake := fakeSite(t)
	topic := s.topic(2)
	plain := s.producer(kgo.ProducerBatchCompression(kgo.NoCompression()))
	for range 100 {
		s.send(plain, recordsOf(topic, 0, strings.Repeat("x", 10<<10))...)
	}
	var furthest atomic.Int64
	fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		for _, p := range req.(*kmsg.FetchRequest).Topics[0].Partitions {
			if p.Partition == 0 {
				furthest.Store(p.FetchOffset)
			}
		}
		return nil, nil, false
	})
	release := make(chan struct{})
	r := s.readWith(kafkaio.SourceConfig{MaxBufferedBytes: 100 << 10}, func(r *reader, ctx context.Context, p transport.Partition) {
		if p.Number() == 0 {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		r.drain(ctx, p)
	}, topic)
	for _, value := range series("", 40) { // forty fetches, in which the stuck partition could have been read whole
		s.put(topic, 1, value)
		r.awaitValue(value)
	}
	if at := furthest.Load(); at == 0 || at > 10 {
		t.Errorf("the stuck partition was fetched up to record %d, and the buffer holds 10", at)
	}
	close(release)
	r.awaitRecords(140)
}

func TestSource_WorkThatEndsEarlyResumesAtItsCommit(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(1)
	s.put(topic, 0, "a", "b", "c")
	r := s.readWith(kafkaio.SourceConfig{}, func(r *reader, ctx context.Context, p transport.Partition) {
		if got, err := p.Fetch(ctx); err == nil && p.Commit(ctx, got.Records[0].Offset+1) == nil {
			r.locked(func() { r.records = append(r.records, got.Records[0]) })
		}
	}, topic)
	r.expect("a", "b", "c")
}

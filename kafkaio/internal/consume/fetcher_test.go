package consume_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/kafkaio"
)

func TestNoStall_LargeBatchIsFetchedBesideABusyTopic(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t)
	const busy, quiet = "a-busy", "b-quiet"
	if fake.CreateTopic(busy, 300, nil) != nil || fake.CreateTopic(quiet, 1, nil) != nil {
		t.Fatal("the topics were not created")
	}
	plain := s.Producer(kgo.ProducerBatchCompression(kgo.NoCompression()))
	s.Put(quiet, 0, "small")
	r := s.Read(kafkaio.SourceConfig{}, busy, quiet)
	r.Expect("small")
	r.AwaitOwned(301)

	// Kafka's rule, with partition 0 of the busy topic never empty: only the first partition with records may pass its limit.
	var overtaken atomic.Int64
	fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		topics := req.(*kmsg.FetchRequest).Topics
		if len(topics) < 2 || len(topics[0].Partitions) == 1 {
			return nil, nil, false
		}
		fake.KeepControl()
		overtaken.Add(1)
		res := req.ResponseKind().(*kmsg.FetchResponse)
		res.Topics = []kmsg.FetchResponseTopic{{TopicID: topics[1].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{{HighWatermark: 2, LastStableOffset: 2}}}}
		res.Topics = append(res.Topics, kmsg.FetchResponseTopic{TopicID: topics[0].TopicID})
		for _, p := range topics[0].Partitions {
			res.Topics[1].Partitions = append(res.Topics[1].Partitions, kmsg.FetchResponseTopicPartition{Partition: p.Partition})
		}
		return res, nil, true
	})
	r.Await("the busy topic has come first", func() bool { return overtaken.Load() > 0 })
	large := strings.Repeat("x", 700<<10)
	s.Send(plain, kafkatest.RecordsOf(quiet, 0, large)...)
	r.Expect("small", large)
}

func TestNoSilence_QuotaIsWaitedOutAndNamed(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t)
	topic := s.Topic(1)
	const throttle = 900 * time.Millisecond
	s.Client = kafkatest.ClientOf(t, kafkaio.Config{Brokers: s.Brokers, Timeout: throttle * 2 / 3})
	var throttledAt time.Time
	fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if fake.KeepControl(); !throttledAt.IsZero() {
			if waited := time.Since(throttledAt); waited < throttle {
				t.Errorf("the next fetch came after %v", waited)
			}
			return nil, nil, false
		}
		throttledAt = time.Now()
		res := req.ResponseKind().(*kmsg.FetchResponse)
		res.ThrottleMillis = int32(throttle.Milliseconds())
		return res, nil, true
	})
	s.Put(topic, 0, "a")
	r := s.Read(kafkaio.SourceConfig{}, topic)
	r.AwaitBriefFault(0, "consumer_byte_rate")
	r.Expect("a")
	r.ExpectCalls(1)
}

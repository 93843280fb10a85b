package consume_test

import (
	"context"
	"crypto/rand"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/transport"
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

func heap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// Not parallel, since it measures the heap.
func TestSource_MemoryIsBoundedAtAnyPartitionCount(t *testing.T) {
	const partitions, buffer, unpacked = 2000, 8 << 20, 900 << 10
	s, fake := kafkatest.FakeSite(t)
	if err := fake.CreateTopic("wide", partitions, nil); err != nil {
		t.Fatal(err)
	}
	// Every tenth batch unpacks to 900 kB. As fetched, they come to 40 MB.
	var records []*kgo.Record
	for p := range partitions {
		value := make([]byte, 20<<10)
		if p%10 == 0 {
			value = make([]byte, unpacked)
		}
		_, _ = rand.Read(value[:20<<10])
		records = append(records, &kgo.Record{Topic: "wide", Partition: int32(p), Value: value})
	}
	producer := s.Producer(kgo.ProducerBatchCompression(kgo.Lz4Compression()))
	s.Send(producer, records...)
	producer.Close()
	clear(records)
	heap() // pools are emptied by the second collection
	before := heap()

	var inbox sync.Mutex // it has room for one fetch at a time
	var announced, done atomic.Int64
	inbox.Lock()
	r := s.ReadWith(kafkaio.SourceConfig{MaxBufferedBytes: buffer, RefreshInterval: time.Second}, func(_ *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		for p.Begin(fromTheStart); p.Await(ctx) == nil; {
			announced.Add(1)
			inbox.Lock()
			got, _ := p.Fetch(ctx, 1)
			inbox.Unlock()
			if len(got.Records) > 0 {
				if size := len(got.Records[0].Payload); got.Bytes < size || got.Bytes > 2*size+1024 {
					t.Errorf("a record of %d bytes holds %d", size, got.Bytes)
				}
				done.Add(1)
			}
		}
	}, "wide")
	// More than the buffer holds, so unread batches have made room.
	r.Await("partitions are served while none is read", func() bool { return announced.Load() > buffer/(20<<10) })
	const bookkeeping = 4 << 10 // for each partition, with the broker's side
	// One reading can catch a response that the broker, which shares this heap, is still building.
	if grown := min(heap(), heap(), heap()) - before; grown > buffer+partitions*bookkeeping {
		t.Errorf("the heap grew by %d bytes", grown)
	} else {
		t.Logf("the heap grew by %d bytes", grown)
	}
	inbox.Unlock()
	r.Await("all are read", func() bool { return done.Load() == partitions })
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

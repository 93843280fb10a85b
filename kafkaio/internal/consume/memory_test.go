package consume_test

import (
	"context"
	"crypto/rand"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

// weighClient returns a function that counts the live bytes that kafkaio allocates from now on.
// It reads the heap's profile, since the broker and the witness share the heap.
func weighClient(t *testing.T) func() int {
	rate := runtime.MemProfileRate
	runtime.MemProfileRate = 1
	t.Cleanup(func() { runtime.MemProfileRate = rate })
	ours := func(pc uintptr) bool {
		name := runtime.FuncForPC(pc - 1).Name()
		return strings.Contains(name, "/kafkaio/internal/") && !strings.Contains(name, "_test.")
	}
	live := func() (bytes int) {
		runtime.GC()
		runtime.GC() // pools are emptied by the second collection
		var sites []runtime.MemProfileRecord
		n, complete := runtime.MemProfile(nil, false)
		for !complete {
			sites = make([]runtime.MemProfileRecord, 2*n)
			n, complete = runtime.MemProfile(sites, false)
		}
		for _, site := range sites[:n] {
			if slices.ContainsFunc(site.Stack(), ours) {
				bytes += int(site.InUseBytes())
			}
		}
		return bytes
	}
	before := live()
	return func() int { return live() - before }
}

// Not parallel, since another test's client would be weighed too.
func TestSource_MemoryIsBoundedAtAnyPartitionCount(t *testing.T) {
	const partitions, buffer, packed, unpacked = 2000, 4 << 20, 7900, 100 << 10
	// For each partition: what it takes to own it, and to note what was fetched for it.
	const owning, noting = 3 << 10, 512
	s, fake := kafkatest.FakeSite(t)
	s.Client = kafkatest.ClientOf(t, kafkaio.Config{Brokers: s.Brokers, Timeout: testenv.Patience})
	testenv.Must(t, fake.CreateTopic("wide", partitions, nil))
	// As fetched, the batches come to four buffers. Every tenth is much larger when it is unpacked.
	var records []*kgo.Record
	for p := range partitions {
		value := make([]byte, packed)
		if p%10 == 0 {
			value = make([]byte, unpacked)
		}
		_, _ = rand.Read(value[:packed])
		records = append(records, &kgo.Record{Topic: "wide", Partition: int32(p), Value: value})
	}
	producer := s.Producer(kgo.ProducerBatchCompression(kgo.SnappyCompression()))
	s.Send(producer, records...)
	producer.Close()

	// The Source is weighed while the broker holds its one request, so that nothing comes or goes.
	// At the worst it then gets all that it has asked for.
	weigh := weighClient(t)
	var announced, done atomic.Int64
	var idle, most int
	pressed := make(chan struct{})
	fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		fetch := req.(*kmsg.FetchRequest)
		if idle == 0 {
			if len(fetch.Topics[0].Partitions) < partitions {
				return req.ResponseKind(), nil, true
			}
			idle = weigh()
		}
		// More than the buffer holds, so unread batches have made room.
		enough := announced.Load() > buffer/packed
		if most = max(most, weigh()-idle+int(fetch.MaxBytes)); enough {
			fake.DropControl()
			close(pressed)
		}
		return nil, nil, false
	})

	var inbox sync.Mutex // it has room for one fetch at a time
	cfg := kafkaio.SourceConfig{MaxBufferedBytes: buffer, RefreshInterval: time.Minute, SessionTimeout: 2 * testenv.Patience}
	r := s.ReadWith(cfg, func(_ *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		for p.Begin(fromTheStart); p.Await(ctx) == nil; {
			announced.Add(1)
			select {
			case <-pressed:
			case <-ctx.Done():
			}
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
	testenv.Receive(t, "partitions to be served while none is read", pressed)
	t.Logf("the Source holds %d bytes when idle, and up to %d more", idle, most)
	if idle <= 0 || idle > partitions*owning {
		t.Errorf("owning %d partitions takes %d bytes", partitions, idle)
	}
	if most <= buffer/2 || most > buffer+partitions*noting {
		t.Errorf("with a buffer of %d bytes, the batches take up to %d", buffer, most)
	}
	r.Await("all are read", func() bool { return done.Load() == partitions })
}

package kafkaio_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

var everyCodec = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func isPartial(fault error) bool {
	var partial interface{ Partial() bool }
	return errors.As(fault, &partial) && partial.Partial()
}

func TestSource_BytesArriveAsSent(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(2)
	at := time.UnixMilli(time.Now().UnixMilli())
	shapes := []transport.Record{
		{},
		{Key: []byte{}, Payload: []byte{}},
		{Key: []byte{0, 255}, Payload: []byte(strings.Repeat("long ", 20000))},
		{Payload: []byte("null"), Headers: []transport.Header{{Name: "a"}, {Name: "a", Value: []byte{}}, {Name: "", Value: []byte{255}}}},
		{Headers: []transport.Header{{Name: "b", Value: []byte("c")}}},
	}
	var want []transport.Record
	for _, codec := range everyCodec {
		var batch []*kgo.Record
		for _, r := range shapes {
			r.Topic, r.Partition, r.Offset, r.Timestamp = topic, 1, int64(len(want)), at.Add(time.Duration(len(want)%3)*time.Millisecond)
			record := &kgo.Record{Topic: topic, Partition: 1, Key: r.Key, Value: r.Payload, Timestamp: r.Timestamp}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
			}
			want, batch = append(want, r), append(batch, record)
		}
		s.send(s.producer(kgo.ProducerBatchCompression(codec)), batch...)
	}
	for i, got := range s.read(kafkaio.SourceConfig{}, topic).awaitRecords(len(want)) {
		if !reflect.DeepEqual(got, want[i]) {
			t.Errorf("record %d is %.60v, want %.60v", i, got, want[i])
		}
	}
}

func (s *site) transactor() *kgo.Client {
	return s.producer(kgo.TransactionalID(testenv.Name("txn")), kgo.TransactionTimeout(testenv.Patience))
}

func (s *site) begin(via *kgo.Client, topic string, values ...string) {
	s.t.Helper()
	testenv.Must(s.t, via.BeginTransaction())
	s.send(via, recordsOf(topic, 0, values...)...)
}

func (s *site) end(via *kgo.Client, how kgo.TransactionEndTry) {
	s.t.Helper()
	testenv.Must(s.t, via.EndTransaction(s.t.Context(), how))
}

func TestEffectOnce_AbortedRecordsAndMarkersAreNotDelivered(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(1)
	live := s.read(kafkaio.SourceConfig{}, topic)
	a, b := s.transactor(), s.transactor()

	s.begin(a, topic, "aborted 0", "aborted 1")
	s.begin(b, topic, "b")
	s.put(topic, 0, "plain")
	// Too large to share a fetch, so this transaction's records and its marker come in several.
	for range 3 {
		var noise strings.Builder
		for noise.Len() < 40<<10 {
			noise.WriteString(rand.Text())
		}
		s.send(a, recordsOf(topic, 0, noise.String())...)
	}
	s.end(b, kgo.TryCommit)
	s.end(a, kgo.TryAbort)
	s.begin(a, topic, "a")
	s.end(a, kgo.TryCommit)
	s.begin(b, topic, "aborted last")
	s.end(b, kgo.TryAbort)

	const end = 13 // nine records and four markers
	s.awaitOffset(topic, 0, end)
	live.expect("b", "plain", "a")

	// Others start inside the aborted transaction, with large fetches and with small ones.
	for _, buffer := range []int{0, 1} {
		s.group = testenv.Name("group")
		s.setOffset(s.group, topic, 0, 1)
		late := s.read(kafkaio.SourceConfig{MaxBufferedBytes: buffer}, topic)
		s.awaitOffset(topic, 0, end)
		late.expect("b", "plain", "a")
	}
	got, err := s.client.Source(kafkaio.SourceConfig{}).Read(t.Context(), transport.Span{Topic: topic, To: end})
	if err != nil || !slices.Equal(payloadsOf(got.Records), []string{"b", "plain", "a"}) {
		t.Errorf("a replay got %.20q, %v", payloadsOf(got.Records), err)
	}
}

func TestNoStall_LateTopicAndAddedPartitions(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	present, late := s.topic(1), testenv.Name("late")
	s.put(present, 0, "history")
	r := s.read(kafkaio.SourceConfig{StartAtLatest: true, Topics: []string{late}}, present)
	if fault := r.awaitFault(late); !isPartial(fault) {
		t.Errorf("a missing topic is not a partial fault: %v", fault)
	}
	s.awaitOffset(present, 0, 1)
	s.put(present, 0, "flows meanwhile")
	r.expect("flows meanwhile")

	testenv.CreateTopic(t, s.witness, late, 1, nil)
	s.put(late, 0, "first of the late topic")
	r.awaitValue("first of the late topic")
	r.awaitHealthy()

	grow := func(total int, value string) {
		grown, err := s.admin.UpdatePartitions(t.Context(), total, present)
		testenv.Must(t, errors.Join(err, grown.Error()))
		testenv.Eventually(t, "the new partition takes a record", func() bool {
			s.witness.ForceMetadataRefresh()
			return s.witness.ProduceSync(t.Context(), recordsOf(present, total-1, value)...).FirstErr() == nil
		})
	}
	grow(2, "added while running")
	r.awaitValue("added while running")
	r.stop()
	grow(3, "added while stopped")
	s.read(kafkaio.SourceConfig{StartAtLatest: true}, present).awaitValue("added while stopped")
}

func TestSource_StartIsLoggedAndPinned(t *testing.T) {
	t.Parallel()
	base := sharedSite(t)
	topic, other := base.topic(1), testenv.Name("other")
	then := time.Now().Add(-time.Hour)
	for i, r := range recordsOf(topic, 0, "0", "1", "2") {
		r.Timestamp = then.Add(time.Duration(i) * time.Minute)
		base.send(base.witness, r)
	}
	base.setOffset(other, topic, 0, 2)
	cases := []struct {
		cfg  kafkaio.SourceConfig
		log  string
		from int
	}{
		{kafkaio.SourceConfig{}, "start=earliest", 0},
		{kafkaio.SourceConfig{StartAtLatest: true}, "start=latest", 3},
		{kafkaio.SourceConfig{StartAtTime: then.Add(time.Second)}, `start="time `, 1},
		{kafkaio.SourceConfig{StartAtTime: then.Add(time.Hour)}, `start="time `, 3},
		{kafkaio.SourceConfig{StartFromGroup: other}, `start="group ` + other, 2},
	}
	idle := func(_ *reader, ctx context.Context, _ transport.Partition) { <-ctx.Done() }
	for i := range cases {
		c := &cases[i]
		c.cfg.Group = testenv.Name("own")
		r := base.readWith(c.cfg, idle, topic)
		r.awaitOwned(1)
		r.expectLog(c.log)
		r.stop()
		if r.group != c.cfg.Group {
			t.Errorf("reported the group %q, want %q", r.group, c.cfg.Group)
		}
	}
	base.put(topic, 0, "3") // while all are down
	base.setOffset(other, topic, 0, 4)
	for _, c := range cases {
		base.read(c.cfg, topic).expect([]string{"0", "1", "2", "3"}[c.from:]...)
	}
	if at := base.offsetOf(topic, 0); at != -1 {
		t.Errorf("the consumer's name was used as a group, and has the offset %d", at)
	}
}

func TestSource_StartFromAGroupWithoutOffsetsWaits(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic, other := s.topic(1), testenv.Name("other")
	s.put(topic, 0, "applied long ago", "new")
	r := s.read(kafkaio.SourceConfig{StartFromGroup: other}, topic)
	_ = r.awaitFault("has no offsets")
	s.setOffset(other, topic, 0, 1)
	r.expect("new")
	r.awaitHealthy()
}

func TestSource_MembersOfANewGroupAgreeOnTheStart(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(6)
	for p := range 6 {
		s.put(topic, p, "history")
	}
	var readers []*reader
	for range 3 {
		readers = append(readers, s.read(kafkaio.SourceConfig{StartAtLatest: true}, topic))
	}
	for _, r := range readers {
		r.awaitOwned(2)
	}
	for p := range 6 {
		s.put(topic, p, "new")
		s.awaitOffset(topic, p, 2)
	}
	for _, r := range readers {
		r.stop()
		if slices.Contains(payloadsOf(r.records), "history") {
			t.Error("a member started before the latest offset")
		}
	}
}

func TestNoSilence_OffsetsLostToRetention(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(1)
	s.put(topic, 0, series("", 10)...)
	s.setOffset(s.group, topic, 0, 2)
	var cut kadm.Offsets
	cut.AddOffset(topic, 0, 7, -1)
	deleted, err := s.admin.DeleteRecords(t.Context(), cut)
	testenv.Must(t, errors.Join(err, deleted.Error()))

	lags, err := s.client.Lag(t.Context(), s.group)
	if want := []kafkaio.Lag{{Topic: topic, Committed: 2, Start: 7, End: 10, Behind: 3}}; err != nil || !slices.Equal(lags, want) {
		t.Errorf("the lag is %+v, %v", lags, err)
	}
	got, err := s.client.Source(kafkaio.SourceConfig{}).Read(t.Context(), transport.Span{Topic: topic, From: 1, To: 9})
	if err != nil || got.Lost != 6 || got.Next != 7 {
		t.Errorf("a replay got %+v, %v", got, err)
	}
	r := s.read(kafkaio.SourceConfig{}, topic)
	r.expect("7", "8", "9")
	r.expectLog("removed from Kafka before they were consumed")
	if r.stop(); r.lost != 5 {
		t.Errorf("%d offsets were reported lost, want 5", r.lost)
	}
}

func TestSource_OffsetPastTheEndReadsFromTheStart(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(1)
	s.put(topic, 0, "a", "b")
	s.setOffset(s.group, topic, 0, 500)
	r := s.read(kafkaio.SourceConfig{}, topic)
	r.expect("a", "b")
	r.expectLog("past the partition's end")
	s.awaitOffset(topic, 0, 2)
}

func TestSource_TopicMadeAnew(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(1)
	s.put(topic, 0, "old")
	r := s.read(kafkaio.SourceConfig{}, topic)
	s.awaitOffset(topic, 0, 1)
	_, err := s.admin.DeleteTopic(t.Context(), topic)
	testenv.Must(t, err)
	_ = r.awaitFault("do not exist")
	r.awaitOwned(0)
	testenv.CreateTopic(t, s.witness, topic, 1, nil)
	s.send(s.producer(), recordsOf(topic, 0, "new 0", "new 1")...)
	r.expect("old", "new 0", "new 1")
}

func TestKeyOrder_PartitionIsHandedOverOnlyAfterItDrained(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(2)
	s.put(topic, 0, "slow")
	s.put(topic, 1, "slow")
	cfg := kafkaio.SourceConfig{SessionTimeout: 2 * time.Second}
	first := s.readWith(cfg, func(r *reader, ctx context.Context, p transport.Partition) {
		got, err := p.Fetch(ctx)
		if err != nil {
			return
		}
		r.locked(func() { r.records = append(r.records, got.Records...) })
		<-ctx.Done()
		if string(got.Records[0].Payload) == "slow" {
			time.Sleep(cfg.SessionTimeout * 5 / 4) // a handler that outlasts the session
		}
		if err := p.Commit(context.WithoutCancel(ctx), got.Next); err != nil {
			t.Errorf("commit while draining: %v", err)
		}
	}, topic)
	first.awaitRecords(2)
	second := s.read(cfg, topic)
	second.awaitOwned(1)
	first.stop()
	second.awaitOwned(2)
	s.put(topic, 0, "next")
	s.put(topic, 1, "next")
	second.expect("next", "next")
}

func TestSource_StopsQuicklyAndLeavesTheGroup(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(2)
	// No wait in the test is as long as this session, so only a goodbye can move the partition.
	cfg := kafkaio.SourceConfig{SessionTimeout: 2 * testenv.Patience}
	staying, leaving := s.read(cfg, topic), s.read(cfg, topic)
	staying.awaitOwned(1)
	leaving.awaitOwned(1)
	expectQuickStop(t, leaving)
	staying.awaitOwned(2)
}

// expectQuickStop allows for a busy machine, but not for waiting out the client's timeout, which is 10s or more.
func expectQuickStop(t *testing.T, r *reader) {
	t.Helper()
	began := time.Now()
	if r.stop(); time.Since(began) > 8*time.Second {
		t.Errorf("stopping took %v", time.Since(began))
	}
}

func TestSource_SharesAGroupWithAnotherClient(t *testing.T) {
	t.Parallel()
	for _, oursFirst := range []bool{true, false} { // the first to join leads
		s := sharedSite(t)
		topic := s.topic(4)
		var r *reader
		if oursFirst {
			r = s.read(kafkaio.SourceConfig{}, topic)
			r.awaitOwned(4)
		}
		assigned := make(chan int, 100)
		other := s.producer(kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(topic), kgo.Balancers(kgo.RangeBalancer()),
			kgo.HeartbeatInterval(50*time.Millisecond), kgo.DisableAutoCommit(), kgo.FetchMaxWait(50*time.Millisecond),
			kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, got map[string][]int32) { assigned <- len(got[topic]) }))
		if !oursFirst {
			testenv.Receive(t, "the other client's assignment", assigned)
			r = s.read(kafkaio.SourceConfig{}, topic)
		}
		for n := 0; n != 2; {
			n = testenv.Receive(t, "the other client's half", assigned)
		}
		r.awaitOwned(2)
		other.Close()
		r.awaitOwned(4)
		r.stop()
	}
}

func TestNoStall_ManyPartitionsWithOneStuckAndLargeBatches(t *testing.T) {
	t.Parallel()
	const partitions, each = 200, 20
	s := sharedSite(t)
	topic := s.topic(partitions)
	large := strings.Repeat("x", 200<<10) // far over a partition's share of the buffer
	var records []*kgo.Record
	for p := range partitions {
		values := series("", each)
		if p%50 == 0 {
			values[3], values[9] = large, large
		}
		records = append(records, recordsOf(topic, p, values...)...)
	}
	s.send(s.producer(kgo.ProducerBatchCompression(kgo.NoCompression())), records...)
	r := s.readWith(kafkaio.SourceConfig{MaxBufferedBytes: 64 << 10, RefreshInterval: time.Second}, func(r *reader, ctx context.Context, p transport.Partition) {
		if p.Number() == 0 {
			<-ctx.Done() // its queue alone fills the buffer
			return
		}
		r.drain(ctx, p)
	}, topic)
	next := map[int]int64{}
	for _, got := range r.awaitRecords((partitions - 1) * each) {
		if got.Offset != next[got.Partition] {
			t.Fatalf("partition %d gave offset %d, want %d", got.Partition, got.Offset, next[got.Partition])
		}
		next[got.Partition]++
	}
	s.awaitOffset(topic, partitions-1, each)
}

func TestNoSilence_BatchOverTheLimitWaitsAndIsReported(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(2)
	bomb := strings.Repeat("0", 900<<10)
	s.put(topic, 0, "before")
	s.send(s.producer(kgo.ProducerBatchCompression(kgo.ZstdCompression())), recordsOf(topic, 0, bomb)...)
	s.put(topic, 0, "after")
	r := s.read(kafkaio.SourceConfig{MaxBatchBytes: 256 << 10}, topic)
	if fault := r.awaitFault("MaxBatchBytes"); !isPartial(fault) || !strings.Contains(fault.Error(), topic+"/0 waits at offset 1") {
		t.Errorf("the fault is %v", fault)
	}
	r.expect("before")
	s.put(topic, 1, "elsewhere")
	r.expect("before", "elsewhere")
	s.awaitOffset(topic, 0, 1)
	s.awaitOffset(topic, 1, 1)
	r.stop()
	s.read(kafkaio.SourceConfig{}, topic).expect(bomb, "after")
}

func TestSource_ReplaysASpanOfTime(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(2)
	then := time.Now().Add(-time.Hour).Truncate(time.Second)
	records := recordsOf(topic, 0, series("", 10)...)
	for i, r := range records {
		r.Timestamp = then.Add(time.Duration(i) * time.Second)
	}
	s.send(s.witness, records...)
	source := s.client.Source(kafkaio.SourceConfig{})
	for _, c := range []struct {
		from, to time.Time
		want     string
	}{
		{want: "0123456789"},
		{then.Add(3 * time.Second), then.Add(6 * time.Second), "345"},
		{then.Add(3*time.Second + 1), then.Add(6*time.Second + 1), "456"},
		{then.Add(8 * time.Second), then.Add(time.Hour), "89"},
		{from: then.Add(time.Minute)},
	} {
		spans, err := source.Bounds(t.Context(), topic, c.from, c.to)
		if err != nil || len(spans) != 2 {
			t.Fatalf("the spans are %v, %v", spans, err)
		}
		got := ""
		for _, span := range spans {
			for span.From < span.To {
				read, err := source.Read(t.Context(), span)
				testenv.Must(t, err)
				got, span.From = got+strings.Join(payloadsOf(read.Records), ""), read.Next
			}
		}
		if got != c.want {
			t.Errorf("from %v to %v gave %q, want %q", c.from, c.to, got, c.want)
		}
	}
	for _, from := range []int64{10, 50} {
		if got, err := source.Read(t.Context(), transport.Span{Topic: topic, From: from, To: 99}); err != nil || got.Next != 99 {
			t.Errorf("a span past the end gave %+v, %v", got, err)
		}
	}
	_, err := source.Bounds(t.Context(), testenv.Name("missing"), time.Time{}, time.Time{})
	expectError(t, err, "does not exist")
}

func TestSource_RefusesSettingsThatCanNeverWork(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	one := []string{"t"}
	for want, cfg := range map[string]kafkaio.SourceConfig{
		"no topics":                    {},
		"Kafka allows letters":         {Topics: []string{"a b"}},
		"only one of":                  {Topics: one, StartAtLatest: true, StartFromGroup: "g"},
		"the group itself":             {Topics: one, StartFromGroup: s.group},
		"cannot be negative":           {Topics: one, MaxBufferedBytes: -1},
		"at least 100ms":               {Topics: one, SessionTimeout: 10},
		"group.max.session.timeout.ms": {Topics: one, SessionTimeout: 24 * time.Hour},
	} {
		sub := transport.Subscription{Consumer: s.group, Logger: testenv.Logger(t), Report: func(string, error) {}}
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		expectError(t, s.client.Source(cfg).Consume(ctx, sub, func(_ context.Context, p transport.Partition) { panic(fmt.Sprint("assigned ", p)) }), want)
		cancel()
	}
}

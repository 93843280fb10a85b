package consume_test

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

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func isPartial(fault error) bool {
	_, partial := errors.AsType[transport.PartialFault](fault)
	return partial
}

func TestSource_BytesArriveAsSent(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(2)
	at := time.UnixMilli(time.Now().UnixMilli())
	shapes := []transport.Record{
		{},
		{Key: []byte{}, Payload: []byte{}},
		{Key: []byte{0, 255}, Payload: []byte(strings.Repeat("long ", 20000))},
		{Payload: []byte("null"), Headers: []transport.Header{{Name: "a"}, {Name: "a", Value: []byte{}}, {Name: "", Value: []byte{255}}}},
		{Headers: []transport.Header{{Name: "b", Value: []byte("c")}}},
	}
	var want []transport.Record
	for _, codec := range kafkatest.EveryCodec {
		var batch []*kgo.Record
		for _, r := range shapes {
			r.Topic, r.Partition, r.Offset, r.Timestamp = topic, 1, int64(len(want)), at.Add(time.Duration(len(want)%3)*time.Millisecond)
			record := &kgo.Record{Topic: topic, Partition: 1, Key: r.Key, Value: r.Payload, Timestamp: r.Timestamp}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
			}
			want, batch = append(want, r), append(batch, record)
		}
		s.Send(s.Producer(kgo.ProducerBatchCompression(codec)), batch...)
	}
	for i, got := range s.Read(kafkaio.SourceConfig{}, topic).AwaitRecords(len(want)) {
		if !reflect.DeepEqual(got, want[i]) {
			t.Errorf("record %d is %.60v, want %.60v", i, got, want[i])
		}
	}
}

func TestEffectOnce_AbortedRecordsAndMarkersAreNotDelivered(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(1)
	live := s.Read(kafkaio.SourceConfig{}, topic)
	a, b := s.Transactor(), s.Transactor()

	s.Begin(a, topic, "aborted 0", "aborted 1")
	s.Begin(b, topic, "b")
	s.Put(topic, 0, "plain")
	// Too large to share a fetch, so this transaction's records and its marker come in several.
	for range 3 {
		var noise strings.Builder
		for noise.Len() < 40<<10 {
			noise.WriteString(rand.Text())
		}
		s.Send(a, kafkatest.RecordsOf(topic, 0, noise.String())...)
	}
	s.End(b, kgo.TryCommit)
	s.End(a, kgo.TryAbort)
	s.Begin(a, topic, "a")
	s.End(a, kgo.TryCommit)
	s.Begin(b, topic, "aborted last")
	s.End(b, kgo.TryAbort)

	const end = 13 // nine records and four markers
	s.AwaitOffset(topic, 0, end)
	live.Expect("b", "plain", "a")

	// Others start inside the aborted transaction, with large fetches and with small ones.
	for _, buffer := range []int{0, 1} {
		s.Group = testenv.Name("group")
		s.SetOffset(s.Group, topic, 0, 1)
		late := s.Read(kafkaio.SourceConfig{MaxBufferedBytes: buffer}, topic)
		s.AwaitOffset(topic, 0, end)
		late.Expect("b", "plain", "a")
	}
	var replayed []string
	for span := (transport.Span{Topic: topic, To: end}); span.From < span.To; {
		got, err := s.Client.Source(kafkaio.SourceConfig{}).Read(t.Context(), span)
		testenv.Must(t, err)
		replayed, span.From = append(replayed, kafkatest.PayloadsOf(got.Records)...), got.Next
	}
	if !slices.Equal(replayed, []string{"b", "plain", "a"}) {
		t.Errorf("a replay got %.20q", replayed)
	}
}

func TestNoStall_LateTopicAndAddedPartitions(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	present, late := s.Topic(1), testenv.Name("late")
	s.Put(present, 0, "history")
	r := s.Read(kafkaio.SourceConfig{StartAtLatest: true, Topics: []string{late}}, present)
	if fault := r.AwaitFault(late); !isPartial(fault) {
		t.Errorf("a missing topic is not a partial fault: %v", fault)
	}
	s.AwaitOffset(present, 0, 1)
	s.Put(present, 0, "flows meanwhile")
	r.Expect("flows meanwhile")

	testenv.CreateTopic(t, s.Witness, late, 1, nil)
	s.Put(late, 0, "first of the late topic")
	r.AwaitValue("first of the late topic")
	r.AwaitHealthy()

	grow := func(total int, value string) {
		grown, err := s.Admin.UpdatePartitions(t.Context(), total, present)
		testenv.Must(t, errors.Join(err, grown.Error()))
		testenv.Eventually(t, "the new partition takes a record", func() bool {
			s.Witness.ForceMetadataRefresh()
			return s.Witness.ProduceSync(t.Context(), kafkatest.RecordsOf(present, total-1, value)...).FirstErr() == nil
		})
	}
	grow(2, "added while running")
	r.AwaitValue("added while running")
	r.Stop()
	grow(3, "added while stopped")
	s.Read(kafkaio.SourceConfig{StartAtLatest: true}, present).AwaitValue("added while stopped")
}

func TestSource_StartIsLoggedAndPinned(t *testing.T) {
	t.Parallel()
	base := kafkatest.SharedSite(t)
	topic, other := base.Topic(1), testenv.Name("other")
	then := time.Now().Add(-time.Hour)
	for i, r := range kafkatest.RecordsOf(topic, 0, "0", "1", "2") {
		r.Timestamp = then.Add(time.Duration(i) * time.Minute)
		base.Send(base.Witness, r)
	}
	base.SetOffset(other, topic, 0, 2)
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
	idle := func(_ *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		_, _ = p.FirstOffset(ctx)
		<-ctx.Done()
	}
	for i := range cases {
		c := &cases[i]
		c.cfg.Group = testenv.Name("own")
		r := base.ReadWith(c.cfg, idle, topic)
		r.AwaitOwned(1)
		r.ExpectLog(c.log)
		r.Stop()
		if r.Group != c.cfg.Group {
			t.Errorf("reported the group %q, want %q", r.Group, c.cfg.Group)
		}
	}
	base.Put(topic, 0, "3") // while all are down
	base.SetOffset(other, topic, 0, 4)
	for _, c := range cases {
		base.Read(c.cfg, topic).Expect([]string{"0", "1", "2", "3"}[c.from:]...)
	}
	if at := base.OffsetOf(topic, 0); at != -1 {
		t.Errorf("the consumer's name was used as a group, and has the offset %d", at)
	}
}

func TestSource_StartFromAGroupWithoutOffsetsWaits(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic, other := s.Topic(1), testenv.Name("other")
	s.Put(topic, 0, "applied long ago", "new")
	r := s.Read(kafkaio.SourceConfig{StartFromGroup: other}, topic)
	_ = r.AwaitFault("has no offsets")
	s.SetOffset(other, topic, 0, 1)
	r.Expect("new")
	r.AwaitHealthy()
}

func TestSource_MembersOfANewGroupAgreeOnTheStart(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(6)
	for p := range 6 {
		s.Put(topic, p, "history")
	}
	var readers []*kafkatest.Reader
	for range 3 {
		readers = append(readers, s.Read(kafkaio.SourceConfig{StartAtLatest: true}, topic))
	}
	for _, r := range readers {
		r.AwaitOwned(2)
	}
	for p := range 6 {
		s.Put(topic, p, "new")
		s.AwaitOffset(topic, p, 2)
	}
	for _, r := range readers {
		r.Stop()
		if slices.Contains(kafkatest.PayloadsOf(r.Records), "history") {
			t.Error("a member started before the latest offset")
		}
	}
}

func TestNoSilence_OffsetsLostToRetention(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(1)
	s.Put(topic, 0, kafkatest.Series("", 10)...)
	s.SetOffset(s.Group, topic, 0, 2)
	var cut kadm.Offsets
	cut.AddOffset(topic, 0, 7, -1)
	deleted, err := s.Admin.DeleteRecords(t.Context(), cut)
	testenv.Must(t, errors.Join(err, deleted.Error()))

	lags, err := s.Client.Lag(t.Context(), s.Group)
	if want := []kafkaio.Lag{{Topic: topic, Committed: 2, Start: 7, End: 10, Behind: 3}}; err != nil || !slices.Equal(lags, want) {
		t.Errorf("the lag is %+v, %v", lags, err)
	}
	got, err := s.Client.Source(kafkaio.SourceConfig{}).Read(t.Context(), transport.Span{Topic: topic, From: 1, To: 9})
	if err != nil || got.Lost != 6 || got.Next != 7 {
		t.Errorf("a replay got %+v, %v", got, err)
	}
	r := s.Read(kafkaio.SourceConfig{}, topic)
	r.Expect("7", "8", "9")
	r.ExpectLog("removed from Kafka before they were consumed")
	if r.Stop(); r.Lost != 5 {
		t.Errorf("%d offsets were reported lost, want 5", r.Lost)
	}
}

func TestSource_OffsetPastTheEndReadsFromTheStart(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(1)
	s.Put(topic, 0, "a", "b")
	s.SetOffset(s.Group, topic, 0, 500)
	r := s.Read(kafkaio.SourceConfig{}, topic)
	r.Expect("a", "b")
	r.ExpectLog("past the partition's end")
	s.AwaitOffset(topic, 0, 2)
}

func TestSource_TopicMadeAnew(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(1)
	s.Put(topic, 0, "old")
	r := s.Read(kafkaio.SourceConfig{}, topic)
	s.AwaitOffset(topic, 0, 1)
	_, err := s.Admin.DeleteTopic(t.Context(), topic)
	testenv.Must(t, err)
	_ = r.AwaitFault("do not exist")
	r.AwaitOwned(0)
	testenv.CreateTopic(t, s.Witness, topic, 1, nil)
	s.Send(s.Producer(), kafkatest.RecordsOf(topic, 0, "new 0", "new 1")...)
	r.Expect("old", "new 0", "new 1")
}

func TestKeyOrder_PartitionIsHandedOverOnlyAfterItDrained(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(2)
	s.Put(topic, 0, "slow")
	s.Put(topic, 1, "slow")
	cfg := kafkaio.SourceConfig{SessionTimeout: 2 * time.Second}
	first := s.ReadWith(cfg, func(r *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		got, err := p.Fetch(ctx, 1<<20)
		if err != nil {
			return
		}
		r.Locked(func() { r.Records = append(r.Records, got.Records...) })
		<-ctx.Done()
		if string(got.Records[0].Payload) == "slow" {
			time.Sleep(cfg.SessionTimeout * 5 / 4) // a handler that outlasts the session
		}
		if err := p.Commit(context.WithoutCancel(ctx), got.Next); err != nil {
			t.Errorf("commit while draining: %v", err)
		}
	}, topic)
	first.AwaitRecords(2)
	second := s.Read(cfg, topic)
	second.AwaitOwned(1)
	first.Stop()
	second.AwaitOwned(2)
	s.Put(topic, 0, "next")
	s.Put(topic, 1, "next")
	second.Expect("next", "next")
}

func TestSource_StopsQuicklyAndLeavesTheGroup(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(2)
	// No wait in the test is as long as this session, so only a goodbye can move the partition.
	cfg := kafkaio.SourceConfig{SessionTimeout: 2 * testenv.Patience}
	staying, leaving := s.Read(cfg, topic), s.Read(cfg, topic)
	staying.AwaitOwned(1)
	leaving.AwaitOwned(1)
	expectQuickStop(t, leaving)
	staying.AwaitOwned(2)
}

// expectQuickStop allows for a busy machine, but not for waiting out the client's timeout, which is 10s or more.
func expectQuickStop(t *testing.T, r *kafkatest.Reader) {
	t.Helper()
	began := time.Now()
	if r.Stop(); time.Since(began) > 8*time.Second {
		t.Errorf("stopping took %v", time.Since(began))
	}
}

func TestNoStall_ManyPartitionsWithOneStuckAndLargeBatches(t *testing.T) {
	t.Parallel()
	const partitions, each = 200, 20
	s := kafkatest.SharedSite(t)
	topic := s.Topic(partitions)
	large := strings.Repeat("x", 200<<10) // far over a partition's share of the buffer
	var records []*kgo.Record
	for p := range partitions {
		values := kafkatest.Series("", each)
		if p%50 == 0 {
			values[3], values[9] = large, large
		}
		records = append(records, kafkatest.RecordsOf(topic, p, values...)...)
	}
	s.Send(s.Producer(kgo.ProducerBatchCompression(kgo.NoCompression())), records...)
	r := s.ReadWith(kafkaio.SourceConfig{MaxBufferedBytes: 64 << 10, RefreshInterval: time.Second}, func(r *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		if p.Number() == 0 {
			_ = p.Await(ctx)
			<-ctx.Done() // its queue alone fills the buffer
			return
		}
		r.Drain(ctx, p)
	}, topic)
	next := map[int]int64{}
	for _, got := range r.AwaitRecords((partitions - 1) * each) {
		if got.Offset != next[got.Partition] {
			t.Fatalf("partition %d gave offset %d, want %d", got.Partition, got.Offset, next[got.Partition])
		}
		next[got.Partition]++
	}
	s.AwaitOffset(topic, partitions-1, each)
}

func TestNoSilence_BatchOverTheLimitWaitsAndIsReported(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(2)
	bomb := strings.Repeat("0", 900<<10)
	s.Put(topic, 0, "before")
	s.Send(s.Producer(kgo.ProducerBatchCompression(kgo.ZstdCompression())), kafkatest.RecordsOf(topic, 0, bomb)...)
	s.Put(topic, 0, "after")
	r := s.Read(kafkaio.SourceConfig{MaxBatchBytes: 256 << 10}, topic)
	if fault := r.AwaitFault("MaxBatchBytes"); !isPartial(fault) || !strings.Contains(fault.Error(), topic+"/0 waits at offset 1") {
		t.Errorf("the fault is %v", fault)
	}
	r.Expect("before")
	s.Put(topic, 1, "elsewhere")
	r.Expect("before", "elsewhere")
	s.AwaitOffset(topic, 0, 1)
	s.AwaitOffset(topic, 1, 1)
	r.Stop()
	s.Read(kafkaio.SourceConfig{}, topic).Expect(bomb, "after")
}

func TestSource_ReplaysASpanOfTime(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(2)
	then := time.Now().Add(-time.Hour).Truncate(time.Second)
	records := kafkatest.RecordsOf(topic, 0, kafkatest.Series("", 10)...)
	for i, r := range records {
		r.Timestamp = then.Add(time.Duration(i) * time.Second)
	}
	s.Send(s.Witness, records...)
	source := s.Client.Source(kafkaio.SourceConfig{})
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
				got, span.From = got+strings.Join(kafkatest.PayloadsOf(read.Records), ""), read.Next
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
	kafkatest.ExpectError(t, err, "does not exist")
}

func TestSource_RefusesSettingsThatCanNeverWork(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	one := []string{"t"}
	for want, cfg := range map[string]kafkaio.SourceConfig{
		"no topics":                    {},
		"Kafka allows letters":         {Topics: []string{"a b"}},
		"only one of":                  {Topics: one, StartAtLatest: true, StartFromGroup: "g"},
		"the group itself":             {Topics: one, StartFromGroup: s.Group},
		"cannot be negative":           {Topics: one, MaxBufferedBytes: -1},
		"an InstanceID must":           {Topics: one, InstanceID: "pod 1"},
		"at least 100ms":               {Topics: one, SessionTimeout: 10},
		"group.max.session.timeout.ms": {Topics: one, SessionTimeout: 24 * time.Hour},
	} {
		sub := transport.Subscription{Consumer: s.Group, Logger: testenv.Logger(t), Report: func(string, error) {}}
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		kafkatest.ExpectError(t, s.Client.Source(cfg).Consume(ctx, sub, func(_ context.Context, p transport.Assigned) { panic(fmt.Sprint("assigned ", p)) }), want)
		cancel()
	}
}

package kafkaio

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
)

func TestPartitionersAgreeWithOtherClients(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	for ours, theirs := range map[Partitioner]kafka.Balancer{
		"":                    kafka.Murmur2Balancer{Consistent: true},
		LibrdkafkaPartitioner: kafka.CRC32Balancer{Consistent: true},
		SaramaPartitioner:     &kafka.Hash{},
	} {
		for range 2000 {
			key, partitions := make([]byte, random.IntN(20)), make([]int, 1+random.IntN(50))
			for i := range key {
				key[i] = byte(random.Uint32())
			}
			for i := range partitions {
				partitions[i] = i
			}
			if got, want := ours.over(len(partitions))(key), theirs.Balance(kafka.Message{Key: key}, partitions...); got != want {
				t.Fatalf("%q puts %x in partition %d of %d, want %d", ours, key, got, len(partitions), want)
			}
		}
	}
}

func TestPublisherRefusesBadSettings(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]PublisherConfig{
		"lz4 or zstd":   {Compression: "brotli"},
		"or sarama":     {Partitioner: "crc"},
		`topic "t"`:     {TopicPartitioners: map[string]Partitioner{"t": "crc"}},
		"source":        {Source: "a\nb"},
		"-2 partitions": {CreateTopics: &TopicSpec{Partitions: -2}},
	} {
		if _, err := new(Client).Publisher(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestEncodingAllocatesNothing(t *testing.T) {
	var msgs []*transport.Message
	for i := range 100 {
		headers := []byte(`{"traceparent": "` + strings.Repeat("a", i) + `"}`)
		msgs = append(msgs, &transport.Message{ID: []byte("id"), Payload: make([]byte, 256), Headers: headers, Time: time.Unix(int64(i), 0)})
	}
	enc, stamp := &batchEncoder{source: "/s", codec: compress.None}, time.Now()
	if n := testing.AllocsPerRun(20, func() {
		enc.out = enc.out[:0]
		if b, err := enc.encode(msgs, maxBatchBytes, identity{}, 0, stamp); err != nil || b.count != len(msgs) {
			t.Errorf("encoded %d messages: %v", b.count, err)
		}
	}); n > 1 {
		t.Errorf("%v allocations for a batch", n)
	}
}

func TestHeadersKeepNothingOfTheMessageBefore(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	change := func(field *[]byte, values ...string) {
		if random.IntN(4) == 0 {
			*field = []byte(values[random.IntN(len(values))])
		}
	}
	used, m := &batchEncoder{source: "/s"}, &transport.Message{}
	for range 2000 {
		change(&m.ID, "", "a", "b", "cc", strings.Repeat("d", 70))
		change(&m.Type, "", "x", "y", "zz")
		change(&m.Headers, "", `{"a": "1"}`, `{"a": "2"}`, `{"ce_source": "/own"}`, `{"a": "1", "b"}`)
		m.Time = time.UnixMicro(random.Int64N(1_200_000))
		fresh := &batchEncoder{source: "/s"}
		want, wantErr := fresh.encodeHeaders(m)
		got, err := used.encodeHeaders(m)
		if got != want || (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(used.headers, fresh.headers) {
			t.Fatalf("%d headers %q (%v), want %d: %q (%v)", got, used.headers, err, want, fresh.headers, wantErr)
		}
		if stamp := m.Time.UTC().Format("2006-01-02T15:04:05.000000Z"); err == nil && !bytes.Contains(used.headers, []byte(stamp)) {
			t.Fatalf("%q lacks the time %s", used.headers, stamp)
		}
	}
}

func TestAtLeastOnce_ForgottenStreamRepeatsNoSequence(t *testing.T) {
	t.Parallel()
	brokers, topic := testenv.Brokers(t), testenv.Topic(t, 1)
	client, err := New(Config{Brokers: brokers})
	testenv.Must(t, err)
	pub, err := client.Publisher(PublisherConfig{})
	testenv.Must(t, err)
	s := pub.Open().(*publishSession)
	defer s.Close()
	_, err = s.BeginEpoch(t.Context(), topic)
	testenv.Must(t, err)
	routes, err := s.Routes(t.Context(), []string{topic})
	testenv.Must(t, err)
	for n := range int64(3) {
		batches := []transport.Batch{{Topic: topic, Messages: []*transport.Message{{ID: []byte{'a' + byte(n)}}}}}
		testenv.Must(t, s.Send(t.Context(), routes[0].Leaders[0], batches))
		if b := batches[0]; b.Err != nil || b.Offset != n {
			t.Fatalf("message %d has the offset %d and the error %v", n, b.Offset, b.Err)
		}
		if s.forgetStreams(time.Now().Add(time.Second)); len(s.streams) > 0 {
			t.Fatal("the stream is still kept")
		}
	}
}

func FuzzReadProduced(f *testing.F) {
	answer := &produce.Response{Topics: []produce.ResponseTopic{{Topic: "t", Partitions: []produce.ResponsePartition{
		{Partition: 2, BaseOffset: 7}, {Partition: 1, ErrorCode: 87, BaseOffset: -1},
	}}, {Topic: "u", Partitions: []produce.ResponsePartition{{BaseOffset: 1 << 40}}}}}
	for version := int16(3); version <= 8; version++ {
		if p := &answer.Topics[0].Partitions[1]; version == 8 {
			p.ErrorMessage, p.RecordErrors = "no", []produce.ResponseError{{BatchIndex: 3, BatchIndexErrorMessage: "no key"}}
		}
		var frame bytes.Buffer
		testenv.Must(f, protocol.WriteResponse(&frame, version, 1, answer))
		body := frame.Bytes()[8:]
		if got, err := readProduced(wireReaderOf(body), version); err != nil || !reflect.DeepEqual(got, answer.Topics) {
			f.Errorf("version %d reads as %+v, %v", version, got, err)
		}
		f.Add(body, version)
	}
	f.Fuzz(func(t *testing.T, body []byte, version int16) {
		if _, err := readProduced(wireReaderOf(body), version); err != nil {
			return
		}
		if _, err := readProduced(wireReaderOf(body[:len(body)-1]), version); err == nil {
			t.Error("an answer that was cut short is taken for whole")
		}
	})
}

func FuzzOwnHeaders(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` { "a" : "b" , "c":"" } `, `{"q\"":"\ud83d\ude00\\\n"}`, `{"a":1}`, `{"a":"b",}`, `[`, `{"a":"b"}x`, `{"a":"\`, `{"ce_id":"x"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, object []byte) {
		var o ownHeaders
		err := o.parse(object)
		var want map[string]string
		if !utf8.Valid(object) || json.Unmarshal(object, &want) != nil || bytes.Contains(object, []byte("null")) {
			return // PostgreSQL lets no broken JSON in, so here it is enough not to panic
		}
		if err != nil {
			if !strings.Contains(err.Error(), "only the relay writes") {
				t.Fatalf("%q: %v", object, err)
			}
			return
		}
		got, rest := map[string]string{}, o.encoded
		next := func() string {
			size, n := binary.Varint(rest)
			s := rest[n : n+int(size)]
			rest = rest[n+int(size):]
			return string(s)
		}
		for range o.count {
			name := next()
			got[name] = next()
		}
		if !maps.Equal(got, want) || len(rest) > 0 {
			t.Fatalf("%q gives %q, want %q", object, got, want)
		}
	})
}

package kafkaio_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

func (s *site) plainReader(topic string) *kafka.Reader {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: s.brokers, GroupID: s.group, Topic: topic, MaxWait: 500 * time.Millisecond})
	s.t.Cleanup(func() { _ = reader.Close() })
	return reader
}

func TestRecord_EqualsTheSourcesButForEmptyBytes(t *testing.T) {
	t.Parallel()
	s := sharedSite(t)
	topic := s.topic(1)
	s.send(s.witness,
		&kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "a"}}},
		&kgo.Record{Topic: topic},
		&kgo.Record{Topic: topic, Key: []byte{}, Value: []byte{}},
	)
	reader := s.plainReader(topic)
	for _, want := range s.read(kafkaio.SourceConfig{Group: testenv.Name("other")}, topic).awaitRecords(3) {
		m, err := reader.FetchMessage(t.Context())
		testenv.Must(t, err)
		got := kafkaio.Record(m)
		got.Timestamp = got.Timestamp.Local()
		if want.Offset == 2 {
			want.Key, want.Payload = nil, nil // the documented limit of a Reader
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %#v\nwant %#v", got, want)
		}
	}
}

package kafkaio_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

func plainReader(s *kafkatest.Site, topic string) *kafka.Reader {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: s.Brokers, GroupID: s.Group, Topic: topic, MaxWait: 500 * time.Millisecond})
	s.T.Cleanup(func() { _ = reader.Close() })
	return reader
}

func TestRecord_EqualsTheSourcesButForEmptyBytes(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(1)
	s.Send(s.Witness,
		&kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "a"}}},
		&kgo.Record{Topic: topic},
		&kgo.Record{Topic: topic, Key: []byte{}, Value: []byte{}},
	)
	reader := plainReader(s, topic)
	for _, want := range s.Read(kafkaio.SourceConfig{Group: testenv.Name("other")}, topic).AwaitRecords(3) {
		m, err := reader.FetchMessage(t.Context())
		testenv.Must(t, err)
		got := kafkaio.Record(m)
		got.Timestamp = got.Timestamp.Local()
		if want.Offset == 2 {
			want.Key, want.Payload = nil, nil // the documented limit of a Reader
		}
		if !reflect.DeepEqual(got, inbox.Record(want)) {
			t.Errorf("got  %#v\nwant %#v", got, want)
		}
	}
}

package neighbours

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
)

func (s *site) watermillPublisher(marshaler kafka.Marshaler) *kafka.Publisher {
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: testenv.Brokers(s.t), Marshaler: marshaler, OverwriteSaramaConfig: saramaConfig(),
	}, nil)
	testenv.Must(s.t, err)
	s.t.Cleanup(func() { _ = publisher.Close() })
	return publisher
}

type OrderPlaced struct{ OrderID string }

func TestEffectOnce_FromWatermill(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3)
	event, err := cqrs.JSONMarshaler{GenerateName: cqrs.StructName}.Marshal(OrderPlaced{"ORD-1"})
	testenv.Must(t, err)
	plain := message.NewMessage("plain", []byte{0, 0xff})
	// These have no key, so the copies may go to different partitions.
	testenv.Must(t, s.watermillPublisher(kafka.DefaultMarshaler{}).Publish(s.topic, event, plain, event, plain))

	keyed := s.watermillPublisher(kafka.NewWithPartitioningMarshaler(func(string, *message.Message) (string, error) { return "k", nil }))
	first, second := message.NewMessage("first", []byte("1")), message.NewMessage("second", []byte("2"))
	testenv.Must(t, keyed.Publish(s.topic, first, second, first))
	// The relay takes over, and repeats Watermill's last message.
	s.publish(kafkaio.PublisherConfig{Partitioner: kafkaio.SaramaPartitioner},
		outbox.Message{ID: "second", Key: []byte("k"), Payload: []byte("2")}, outbox.Message{ID: "third", Key: []byte("k"), Payload: []byte("3")})

	s.consume(inbox.ExtractWatermill)
	s.awaitCommitted(9)
	s.expect(
		effect{event.UUID, "OrderPlaced", nil, []byte(`{"OrderID":"ORD-1"}`)}, effect{"plain", "", nil, plain.Payload},
		effect{"first", "", []byte("k"), []byte("1")}, effect{"second", "", []byte("k"), []byte("2")}, effect{"third", "", []byte("k"), []byte("3")},
	)
}

func TestWatermillMessageWithoutIDIsADeadLetter(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	testenv.Must(t, s.watermillPublisher(kafka.DefaultMarshaler{}).Publish(s.topic, message.NewMessage("", []byte("1"))))
	s.consume(inbox.ExtractWatermill)
	s.awaitCommitted(1)
	s.expectBeside([]string{"no_id"})
}

func TestWatermillReadsTheRelay(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	s.publish(kafkaio.PublisherConfig{}, outbox.Message{
		ID: "m-1", Type: "OrderPlaced", Payload: []byte(`{"OrderID":"ORD-1"}`),
		Headers: map[string]string{kafka.UUIDHeaderKey: "m-1", "name": "OrderPlaced"},
	})
	cfg := saramaConfig()
	cfg.Consumer.Offsets.Initial = sarama.OffsetOldest
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: testenv.Brokers(t), Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: cfg,
	}, nil)
	testenv.Must(t, err)
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(t.Context(), s.topic)
	testenv.Must(t, err)
	m := testenv.Receive(t, "the message", messages)
	m.Ack()
	var event OrderPlaced
	testenv.Must(t, cqrs.JSONMarshaler{}.Unmarshal(m, &event))
	if name := (cqrs.JSONMarshaler{}).NameFromMessage(m); m.UUID != "m-1" || name != "OrderPlaced" || event.OrderID != "ORD-1" {
		t.Errorf("Watermill read id %q, name %q and %+v", m.UUID, name, event)
	}
}

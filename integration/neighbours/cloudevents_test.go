package neighbours

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	cekafka "github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
)

func TestEffectOnce_FromTheCloudEventsSDK(t *testing.T) {
	t.Parallel()
	type mode = func(context.Context) context.Context
	for name, modes := range map[string][2]mode{
		"binary":               {binding.WithForceBinary, binding.WithForceBinary},
		"structured":           {binding.WithForceStructured, binding.WithForceStructured},
		"repeated another way": {binding.WithForceStructured, binding.WithForceBinary},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 3)
			sender, err := cekafka.NewSenderFromSyncProducer(s.topic, s.saramaProducer())
			testenv.Must(t, err)
			var want []effect
			for _, c := range []struct {
				source, id, contentType string
				data                    any
				payload                 []byte
			}{
				{"/shop", "1", "application/json", map[string]int{"cents": 5}, []byte(`{"cents":5}`)},
				{"/warehouse", "1", "application/json", map[string]int{"cents": 6}, []byte(`{"cents":6}`)}, // another event
				{"/shop", "string", "application/json", "a \"b\"", []byte(`"a \"b\""`)},
				{"/shop", "text", "text/plain", "a \"b\"\né", []byte("a \"b\"\né")},
				{"/shop", "bytes", "application/octet-stream", []byte{0, 0xff}, []byte{0, 0xff}},
				{"/shop", "no data", "", nil, nil},
			} {
				e := event.New()
				e.SetSource(c.source)
				e.SetID(c.id)
				e.SetType("order.placed")
				e.SetTime(time.Now())
				e.SetExtension("partitionkey", "k")
				if c.data != nil {
					testenv.Must(t, e.SetData(c.contentType, c.data))
				}
				for _, in := range modes {
					testenv.Must(t, sender.Send(in(t.Context()), binding.ToMessage(&e)))
				}
				if c.data == nil && name != "binary" { // in binary mode the record has no value, and is a tombstone
					c.payload = []byte{}
				}
				want = append(want, effect{c.source + " " + c.id, "order.placed", []byte("k"), c.payload})
			}
			s.consume(inbox.ExtractCloudEvents)
			s.awaitCommitted(2 * len(want))
			s.expect(want...)
		})
	}
}

func TestTheCloudEventsSDKReadsTheRelay(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	deadline := time.Now().Add(time.Hour)
	sent := []outbox.Message{
		{ID: "order.placed:ORD-1", Type: "order.placed", Version: 2, ContentType: "application/json", Key: []byte("ORD-1"),
			Payload: []byte(`{"cents":5}`), Deadline: deadline, Headers: map[string]string{"ce_source": "/shop", "traceparent": trace, "X-Own": "1"}},
		{ID: "untyped", Payload: []byte{0, 0xff}},
		{ID: "tombstone", Type: "order.erased", Key: []byte("ORD-1")},
	}
	s.publish(kafkaio.PublisherConfig{Compression: "zstd"}, sent...)

	consumer, err := sarama.NewConsumer(testenv.Brokers(t), saramaConfig())
	testenv.Must(t, err)
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(s.topic, 0, sarama.OffsetOldest)
	testenv.Must(t, err)
	defer partition.Close()
	got := map[string]*event.Event{}
	for range sent {
		e, err := binding.ToEvent(t.Context(), cekafka.NewMessageFromConsumerMessage(testenv.Receive(t, "a record", partition.Messages())))
		testenv.Must(t, err)
		testenv.Must(t, e.Validate())
		got[e.ID()] = e
	}
	for i, want := range []struct{ source, kind string }{{"/shop", "order.placed"}, {"/postroom", "postroom.message"}, {"/postroom", "order.erased"}} {
		m := sent[i]
		e := got[m.ID]
		if e == nil {
			t.Fatalf("no event has the id %q", m.ID)
		}
		if e.Source() != want.source || e.Type() != want.kind || e.DataContentType() != m.ContentType ||
			!bytes.Equal(e.Data(), m.Payload) || time.Since(e.Time()).Abs() > time.Hour {
			t.Errorf("%+v was read as\n%v", m, e)
		}
	}
	if extensions := got[sent[0].ID].Extensions(); extensions["eventversion"] != "2" || extensions["deadline"] == nil {
		t.Errorf("the extensions are %v, want eventversion and deadline", extensions)
	}
}

package neighbours

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

func TestKeyOrder_KeysStayWhereSaramaPutThem(t *testing.T) {
	t.Parallel()
	s := newSite(t, 7)
	keys, messages := sampleKeys()
	var batch []*sarama.ProducerMessage
	for _, key := range keys {
		batch = append(batch, &sarama.ProducerMessage{Topic: s.topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder("sarama")})
	}
	testenv.Must(t, s.saramaProducer().SendMessages(batch))
	s.publish(kafkaio.PublisherConfig{TopicPartitioners: map[string]kafkaio.Partitioner{s.topic: kafkaio.SaramaPartitioner}}, messages...)
	s.expectKeysTogether(keys)
}

// snippet: extractor
func extractEnvelope(m *inbox.Message) error {
	if m.Header("message_id") != "" { // the relay wrote it
		return inbox.ExtractPostroom(m)
	}
	var envelope struct {
		EventID string          `json:"event_id"`
		Kind    string          `json:"kind"`
		Data    json.RawMessage `json:"data"`
	}
	if err := json.Unmarshal(m.Payload, &envelope); err != nil {
		return err
	}
	m.ID, m.Type, m.Payload = envelope.EventID, envelope.Kind, envelope.Data
	return nil
}

// snippet: end

// sendEnvelopes writes as a hand-written outbox might, with the id inside the payload.
func (s *site) sendEnvelopes(ids ...string) {
	producer := s.saramaProducer()
	for _, id := range ids {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{
			Topic: s.topic, Key: sarama.StringEncoder("k"), Value: sarama.StringEncoder(fmt.Sprintf(`{"event_id":%q,"kind":"paid","data":{}}`, id)),
		})
		testenv.Must(s.t, err)
	}
}

func paid(id string) effect { return effect{id, "paid", []byte("k"), []byte("{}")} }

func TestEffectOnce_WithAUsersOwnExtractor(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3)
	s.sendEnvelopes("a", "b", "a", "c", "b")
	s.consume(extractEnvelope)
	s.awaitCommitted(5)
	s.expect(paid("a"), paid("b"), paid("c"))
}

// The old consumer applied a to d, but committed its offset only past a and b. Then its producer repeats a.
func TestEffectOnce_TakingOverFromAnOldConsumer(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	s.sendEnvelopes("a", "b", "c", "d", "e", "a", "f")
	oldGroup := testenv.Name("old")
	var offsets kadm.Offsets
	offsets.AddOffset(s.topic, 0, 2, -1)
	testenv.Must(t, kadm.NewClient(testenv.Kafka(t)).CommitAllOffsets(t.Context(), oldGroup, offsets))

	in := s.newInbox(s.DB, inbox.Config{Extract: extractEnvelope})
	in.Handle(inbox.Route{Topic: s.topic}, s.apply)
	// b is left out, so that only the start position keeps it from being applied.
	s.Do(`SELECT postroom.inbox_import($1, ARRAY['a', 'c'])`, s.group)
	if n, err := in.Import(t.Context(), "c", "d"); n != 1 || err != nil {
		t.Errorf("Import gave %d, %v; want 1 new id", n, err)
	}
	s.run(in, kafkaio.SourceConfig{StartFromGroup: oldGroup})
	s.awaitCommitted(7)
	s.expect(paid("e"), paid("f"))
}

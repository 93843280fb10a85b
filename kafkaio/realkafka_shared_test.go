//go:build realkafka

package kafkaio_test

import (
	"fmt"
	"testing"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

// forgetful has a broker forget within seconds what it would after one to seven days.
var forgetful = map[string]string{
	"transactional.id.expiration.ms":                             "2000",
	"transaction.remove.expired.transaction.cleanup.interval.ms": "200",
	"producer.id.expiration.ms":                                  "1000",
	"producer.id.expiration.check.interval.ms":                   "200",
}

func testIdleOutboxIsForgotten(t *testing.T, s *kafkatest.Site) {
	publisher, err := s.Client.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(t, err)
	shared := publisher.OpenShared()
	defer shared.Close()
	topic, session := s.Topic(1), shared.Open()
	if fenced, err := session.BeginEpoch(t.Context(), topic); !fenced {
		t.Fatalf("the session is not fenced: %v", err)
	}
	var sent []string
	publish := func() {
		sent = append(sent, fmt.Sprint(len(sent)))
		batches := []transport.Batch{{Topic: topic, Messages: []*transport.Message{{ID: []byte("id"), Payload: []byte(sent[len(sent)-1])}}}}
		testenv.Eventually(t, "an acknowledgement", func() bool {
			testenv.Must(t, session.Send(t.Context(), s.Brokers[0], batches))
			return batches[0].Sent == 1
		})
	}
	publish()
	publish()
	testenv.Eventually(t, "the broker to forget the producer and its transactional id", func() bool {
		ids, err := s.Admin.ListTransactions(t.Context(), nil, nil)
		testenv.Must(t, err)
		producers, err := s.Admin.DescribeProducers(t.Context(), map[string]map[int32]struct{}{topic: {0: {}}})
		testenv.Must(t, err)
		_, known := ids["postroom-"+topic]
		return !known && len(producers.SortedProducers()) == 0
	})
	publish() // with its old sequence numbers
	publish()

	// A batch that is given up needs a new epoch, as the first after hours of silence does.
	noLease := transport.WithLease(t.Context(), func() bool { return false })
	testenv.Must(t, session.Send(noLease, s.Brokers[0], []transport.Batch{{Topic: topic, Messages: []*transport.Message{{ID: []byte("unsent")}}}}))
	publish()
	s.Read(kafkaio.SourceConfig{}, topic).Expect(sent...)
}

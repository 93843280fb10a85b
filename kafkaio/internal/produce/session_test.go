package produce

import (
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAtLeastOnce_ForgottenPartitionRepeatsNoSequence(t *testing.T) {
	t.Parallel()
	brokers, topic := testenv.Brokers(t), testenv.Topic(t, 1)
	pub := &Publisher{Cluster: &broker.Config{Addrs: brokers, Timeout: 10 * time.Second}, Config: Config{Source: "/s"}}
	s := pub.Open().(*session)
	defer s.Close()
	_, err := s.BeginEpoch(t.Context(), topic)
	testenv.Must(t, err)
	routes, err := s.Routes(t.Context(), []string{topic})
	testenv.Must(t, err)
	for n := range int64(3) {
		batches := []transport.Batch{{Topic: topic, Messages: []*transport.Message{{ID: []byte{'a' + byte(n)}}}}}
		testenv.Must(t, s.Send(t.Context(), routes[0].Leaders[0], batches))
		if b := batches[0]; b.Err != nil || b.Offset != n {
			t.Fatalf("message %d has the offset %d and the error %v", n, b.Offset, b.Err)
		}
		if s.states.forget(time.Now().Add(time.Second), &s.producer); len(s.states.states) > 0 {
			t.Fatal("the partition's state is still kept")
		}
	}
}

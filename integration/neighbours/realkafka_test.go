//go:build realkafka

package neighbours

import (
	"context"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// broker is the Apache Kafka that all tests share, in the version that POSTROOM_KAFKA_VERSION names.
var broker *stack.Kafka

func TestMain(m *testing.M) {
	var err error
	if broker, err = stack.StartKafka(context.Background(), stack.KafkaConfig{}); err != nil {
		log.Fatal(err)
	}
	if err := os.Setenv("POSTROOM_BROKERS", strings.Join(broker.Brokers(), ",")); err != nil {
		log.Fatal(err)
	}
	testenv.Main(m, broker.Close)
}

package kafkaio_test

import (
	"fmt"
	"log"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/retry"
)

func ExampleNew() {
	// snippet: connect
	client, err := kafkaio.New(kafkaio.Config{
		Brokers: []string{"SASL_SSL://kafka-1.example:9093,kafka-2.example:9093"},
		SASL: kafkaio.SASL{
			Mechanism:    "SCRAM-SHA-512",
			Username:     "billing",
			PasswordFile: "/run/secrets/kafka-password",
		},
	})
	// snippet: end
	if err != nil {
		log.Fatal(err)
	}
	// snippet: source
	source := client.Source(kafkaio.SourceConfig{Group: "billing-v2", StartFromGroup: "billing"})
	// snippet: end
	fmt.Printf("%T\n", source)
	// Output: *kafkaio.Source
}

func ExampleClassify() {
	for _, err := range []error{kafka.LeaderNotAvailable, kafka.RequestTimedOut, kafka.MessageSizeTooLarge} {
		verdict := retry.Classify(err, kafkaio.Classify)
		fmt.Println(verdict.Code, verdict.Class)
	}
	// Output:
	// kafka:5 retryable
	// kafka:7 unknown
	// kafka:10 permanent
}

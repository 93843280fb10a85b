package kafkaio_test

import (
	"context"
	"errors"
	"log"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/kafkaio"
)

func ExampleRecord() {
	var in *inbox.Inbox // with its handlers registered
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{"localhost:9092"}, GroupID: "billing", Topic: "orders"})
	defer reader.Close()

	ctx, cancel := context.WithCancel(context.Background())
	worked := make(chan error)
	go func() { worked <- in.Work(ctx) }() // retries what Process parks
	err := readLoop(ctx, reader, in)
	cancel()
	log.Print(errors.Join(err, <-worked))
}

func readLoop(ctx context.Context, reader *kafka.Reader, in *inbox.Inbox) error {
	// snippet: loop
	for {
		m, err := reader.FetchMessage(ctx)
		if err != nil {
			return err
		}
		if err := in.Process(ctx, kafkaio.Record(m)); err != nil {
			return err
		}
		if err := reader.CommitMessages(ctx, m); err != nil {
			return err
		}
	}
	// snippet: end
}

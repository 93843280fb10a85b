package peer

import (
	"context"
	"database/sql"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postroom/postroom/outbox"
)

const forwarderTopic = "outbox"

func watermillSchema(schema string) wsql.DefaultPostgreSQLSchema {
	return wsql.DefaultPostgreSQLSchema{
		GenerateMessagesTableName: func(string) string { return schema + ".outbox" },
		GeneratePayloadType:       func(string) string { return "BYTEA" }, // cheaper than its default, JSON
		SubscribeBatchSize:        1000,
	}
}

func watermillSubscriber(db *sql.DB, schema string) (*wsql.Subscriber, error) {
	return wsql.NewSubscriber(wsql.BeginnerFromStdSQL(db), wsql.SubscriberConfig{
		PollInterval:  poll,
		SchemaAdapter: watermillSchema(schema),
		OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{
			GenerateMessagesOffsetsTableName: func(string) string { return schema + ".offsets" },
		},
	}, watermill.NopLogger{})
}

// WatermillTables creates the forwarder's tables in schema.
func WatermillTables(db *sql.DB, schema string) error {
	subscriber, err := watermillSubscriber(db, schema)
	if err != nil {
		return err
	}
	defer subscriber.Close()
	return subscriber.SubscribeInitialize(forwarderTopic)
}

// WatermillEnqueue stores messages of one topic for the forwarder.
func WatermillEnqueue(tx *sql.Tx, schema string, messages ...outbox.Message) error {
	publisher, err := wsql.NewPublisher(wsql.TxFromStdSQL(tx), wsql.PublisherConfig{SchemaAdapter: watermillSchema(schema)}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	wrapped := make([]*message.Message, len(messages))
	for i, m := range messages {
		wrapped[i] = message.NewMessage(watermill.NewUUID(), m.Payload)
		wrapped[i].Metadata.Set("key", string(m.Key))
	}
	return forwarder.NewPublisher(publisher, forwarder.PublisherConfig{ForwarderTopic: forwarderTopic}).Publish(messages[0].Topic, wrapped...)
}

// WatermillRelay runs Watermill's forwarder.
func WatermillRelay(ctx context.Context, db *sql.DB, broker, schema string) error {
	subscriber, err := watermillSubscriber(db, schema)
	if err != nil {
		return err
	}
	tuned := wkafka.DefaultSaramaSyncPublisherConfig()
	tuned.Version, tuned.Producer.RequiredAcks = sarama.V3_0_0_0, sarama.WaitForAll
	publisher, err := wkafka.NewPublisher(wkafka.PublisherConfig{
		Brokers: []string{broker}, OverwriteSaramaConfig: tuned,
		Marshaler: wkafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) { return m.Metadata.Get("key"), nil }),
	}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	defer publisher.Close()
	f, err := forwarder.NewForwarder(subscriber, publisher, watermill.NewStdLogger(false, false), forwarder.Config{ForwarderTopic: forwarderTopic})
	if err != nil {
		return err
	}
	return f.Run(ctx)
}

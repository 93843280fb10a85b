package golden

import (
	"context"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/gen/golden/shop"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
)

func TestWholePath_RecordsAreAsTheDocumentSays(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), newConsumer(t)
	// The topic's name is compiled in, so the test has a cluster to itself.
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, shop.TopicOrders))
	testenv.Must(t, err)
	t.Cleanup(cluster.Close)
	client, err := kafkaio.New(kafkaio.Config{Brokers: cluster.ListenAddrs()})
	testenv.Must(t, err)
	sender, err := client.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(t, err)
	r, err := relay.New(c.db.Connector, sender, relay.Config{Schema: c.db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	box, err := outbox.New(outbox.Config{Schema: c.db.Schema})
	testenv.Must(t, err)

	p, events := shop.NewPublisher(box), []shop.OrderPlaced{{OrderID: "A", TotalCents: 1}, {OrderID: "A"}}
	c.db.InTx(func(tx *sqlx.Tx) error {
		return p.OrderPlacedBatch(ctx, tx, events, outbox.Options{}, outbox.Options{Tombstone: true})
	})
	shop.RegisterOrdersHandler(c.Inbox, orders{c})
	testenv.Go(t, r.Run)
	testenv.Go(t, func(ctx context.Context) error {
		return c.Run(ctx, client.Source(kafkaio.SourceConfig{RefreshInterval: 50 * time.Millisecond}))
	})
	c.effects("n", "placed A tombstone=false &{A 1}", "placed A tombstone=true <nil>")

	records := testenv.Read(t, cluster.ListenAddrs(), shop.TopicOrders, func(records []*kgo.Record) bool { return len(records) >= 2 })
	m := outbox.Message{Type: shop.EventOrderPlaced, Version: 1}
	testenv.Must(t, schemaOf(t, "shop", m, "payload").Validate(parseJSON(t, records[0].Value)))
	for _, record := range records {
		headers := map[string]any{}
		for _, h := range record.Headers {
			headers[h.Key] = string(h.Value)
		}
		testenv.Must(t, schemaOf(t, "shop", m, "headers").Validate(headers))
	}
}

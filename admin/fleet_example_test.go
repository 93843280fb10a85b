package admin_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

func ExampleFleet() {
	env := testenv.NewExample(`CREATE SCHEMA tenant_7`).WithKafka("orders")
	defer env.Close()
	brokers := []string{os.Getenv("KAFKA_BROKERS")}
	eu, err := pgio.NewConnector(os.Getenv("DATABASE_URL"), pgio.Config{})
	testenv.Must(env, err)
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: brokers})
	testenv.Must(env, err)
	publisher, err := kafka.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(env, err)

	ctx, stop := context.WithCancel(context.Background())
	testenv.Must(env, migrateTenants(ctx, eu))
	env.DB().Do(`SELECT tenant_7.enqueue('orders', 'placed')`)
	stopped := make(chan error)
	go func() { stopped <- relayTenants(ctx, eu, publisher) }()
	records := testenv.Read(env, brokers, "orders", func(r []*kgo.Record) bool { return len(r) > 0 })
	stop()
	fmt.Printf("%s %v\n", records[0].Value, <-stopped)
	// Output: placed <nil>
}

func relayTenants(ctx context.Context, eu *pgio.Connector, publisher relay.Publisher) error {
	// snippet: relay
	fleet, err := relay.NewFleet([]relay.Outbox{
		{Name: "eu", Schema: "tenant_*", DB: eu},
		{Name: "billing", DB: eu}, // the schema postroom, on the same connections
	}, publisher, relay.FleetConfig{Config: relay.Config{Owner: "platform"}})
	if err != nil {
		return err
	}
	return fleet.Run(ctx)
	// snippet: end
}

func migrateTenants(ctx context.Context, eu *pgio.Connector) error {
	db := eu.Open()
	defer db.Close()
	// snippet: ask
	fleet, err := admin.NewFleet([]admin.FleetEntry{{Name: "eu", Schema: "tenant_*", DB: db}}, admin.FleetConfig{})
	if err != nil {
		return err
	}
	fleet.Search(ctx)
	answers := admin.Ask(ctx, fleet.Members(), admin.AskConfig{}, func(ctx context.Context, a *admin.Admin) (admin.Status, error) {
		if err := migrations.Up(ctx, a.DB().DB, migrations.Config{Schema: a.Schema()}); err != nil {
			return admin.Status{}, err
		}
		return a.Status(ctx)
	})
	for _, f := range admin.Failures(answers, fleet.Unsearched()...) {
		log.Printf("%s: %v", f.Name, f.Err)
	}
	// snippet: end
	return nil
}

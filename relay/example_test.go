package relay_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

func Example() {
	env := testenv.NewExample(`SELECT postroom.enqueue('orders', '{"total_cents":1999}', key => 'ORD-1042')`).WithKafka("orders")
	defer env.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	stopped := make(chan error)
	go func() { stopped <- runRelay(ctx, http.NewServeMux()) }()

	records := testenv.Read(env, []string{os.Getenv("KAFKA_BROKERS")}, "orders", func(r []*kgo.Record) bool { return len(r) > 0 })
	stop()
	fmt.Printf("%s %s %v\n", records[0].Key, records[0].Value, <-stopped)
	// Output: ORD-1042 {"total_cents":1999} <nil>
}

func runRelay(ctx context.Context, mux *http.ServeMux) error {
	// snippet: run
	db, err := pgio.NewConnector(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		return err
	}
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: []string{os.Getenv("KAFKA_BROKERS")}})
	if err != nil {
		return err
	}
	publisher, err := kafka.Publisher(kafkaio.PublisherConfig{Compression: "zstd"})
	if err != nil {
		return err
	}
	r, err := relay.New(db, publisher, relay.Config{Owner: "payments"})
	if err != nil {
		return err
	}
	mux.Handle("/relay/", r.Probes()) // /relay/healthz and /relay/readyz
	return r.Run(ctx)
	// snippet: end
}

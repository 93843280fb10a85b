package relay_test

import (
	"context"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := runRelay(ctx, http.NewServeMux()); err != nil {
		log.Print(err)
	}
}

func runRelay(ctx context.Context, mux *http.ServeMux) error {
	// snippet: run
	db, err := pgio.NewConnector(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		return err
	}
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: []string{"localhost:9092"}})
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

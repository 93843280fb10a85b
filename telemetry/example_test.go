package telemetry_test

import (
	"log"
	"net/http"
	"os"

	"github.com/jmoiron/sqlx"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/telemetry"
)

func Example() {
	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if err := setUp(db, http.NewServeMux(), sdktrace.NewTracerProvider()); err != nil {
		log.Fatal(err)
	}
}

func setUp(db *sqlx.DB, mux *http.ServeMux, provider trace.TracerProvider) error {
	// snippet: setup
	registry := prometheus.NewRegistry()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	t, err := telemetry.New(telemetry.Config{Registerer: registry, TracerProvider: provider})
	if err != nil {
		return err
	}
	outboxConfig := outbox.Config{Observer: t.Outbox("orders")}
	relayConfig := relay.Config{Observer: t.Relay("orders")}
	inboxConfig := inbox.Config{Observer: t.Inbox("billing")}
	onceConfig := once.Config{Observer: t.Once("charge", "refund")}
	// snippet: end

	_, _, _, _ = outboxConfig, relayConfig, inboxConfig, onceConfig
	return watch(t, db)
}

func watch(t *telemetry.Telemetry, db *sqlx.DB) error {
	// snippet: watch
	shop, err := admin.New(db, admin.Config{Name: "shop"})
	if err != nil {
		return err
	}
	return t.Watch(shop)
	// snippet: end
}

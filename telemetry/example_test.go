package telemetry_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/telemetry"
)

func Example() {
	defer testenv.NewExample(`SELECT postroom.enqueue('orders', '{}')`).Close() // a migrated PostgreSQL at DATABASE_URL

	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	mux := http.NewServeMux()
	if err := setUp(db, mux, sdktrace.NewTracerProvider()); err != nil {
		log.Fatal(err)
	}

	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "postroom_outbox_backlog") {
			fmt.Print(line)
		}
	}
	// Output: postroom_outbox_backlog_messages{database="shop"} 1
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

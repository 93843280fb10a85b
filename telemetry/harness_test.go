package telemetry_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/telemetry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A rig is a Telemetry whose output can be read.
type rig struct {
	*telemetry.Telemetry
	t        *testing.T
	registry *prometheus.Registry
	provider *sdktrace.TracerProvider
	spans    *tracetest.InMemoryExporter
}

func newRig(t *testing.T, cfg telemetry.Config) *rig {
	t.Parallel()
	r := &rig{t: t, registry: prometheus.NewPedanticRegistry(), spans: tracetest.NewInMemoryExporter()}
	r.provider = sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.spans))
	cfg.Registerer, cfg.TracerProvider, cfg.Logger = r.registry, r.provider, testenv.Logger(t)
	var err error
	r.Telemetry, err = telemetry.New(cfg)
	testenv.Must(t, err)
	return r
}

func (r *rig) scrape() string {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequestWithContext(r.t.Context(), http.MethodGet, "/", nil))
	if w.Code != http.StatusOK {
		r.t.Fatalf("the scrape failed: %s", w.Body)
	}
	return w.Body.String()
}

func (r *rig) has(line string) bool { return strings.Contains(r.scrape(), "\npostroom_"+line+"\n") }

// expect takes lines of a scrape, less their prefix.
func (r *rig) expect(lines string) {
	r.t.Helper()
	for _, miss := range r.misses(lines) {
		r.t.Error(miss)
	}
}

// await waits until one scrape has all the lines. Each worker reports after its own commit, so no one line comes last.
func (r *rig) await(lines string) {
	r.t.Helper()
	var misses []string
	defer func() {
		for _, miss := range misses {
			r.t.Error(miss)
		}
	}()
	testenv.Eventually(r.t, "a scrape has every line", func() bool {
		misses = r.misses(lines)
		return len(misses) == 0
	})
}

func (r *rig) misses(lines string) (misses []string) {
	all := r.scrape()
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		if line = "\npostroom_" + strings.TrimSpace(line); !strings.Contains(all, line+"\n") {
			_, got, _ := strings.Cut(all, line[:strings.LastIndex(line, " ")+1])
			got, _, _ = strings.Cut(got, "\n")
			misses = append(misses, fmt.Sprintf("want %s, got %q", line[1:], got))
		}
	}
	return misses
}

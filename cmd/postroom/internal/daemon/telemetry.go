package daemon

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/telemetry"
)

// telemetry mounts /metrics. spans may be nil.
func (a *app) telemetry(mux *http.ServeMux, spans trace.TracerProvider) (*telemetry.Telemetry, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	t, err := telemetry.New(telemetry.Config{Registerer: registry, TracerProvider: spans, Logger: a.Log})
	if err != nil {
		return nil, err
	}
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn), ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8,
	}))
	return t, nil
}

// fileVerdicts returns where to tell whether --database-file is refused. Without a file there is no such metric.
func (a *app) fileVerdicts(t *telemetry.Telemetry) (refused func(bool)) {
	if a.Database.File == "" {
		return nil
	}
	return t.DatabaseFile()
}

// tracerProvider exports by OTLP/HTTP if the standard variables give an endpoint, and is otherwise nil.
// The SDK reads the other variables, such as headers and certificates, by itself.
func (a *app) tracerProvider(ctx context.Context, service string) (_ trace.TracerProvider, flush func(), _ error) {
	env := func(name string) string { return strings.TrimSpace(a.Getenv("OTEL_" + name)) }
	exact, base := env("EXPORTER_OTLP_TRACES_ENDPOINT"), env("EXPORTER_OTLP_ENDPOINT")
	if exact+base == "" || strings.EqualFold(env("SDK_DISABLED"), "true") || strings.EqualFold(env("TRACES_EXPORTER"), "none") {
		return nil, func() {}, nil
	}
	// These variables are often set for a whole cluster, and publishing matters more than spans: so only warn.
	endpoint, err := url.Parse(cmp.Or(exact, base))
	if protocol := cmp.Or(env("EXPORTER_OTLP_TRACES_PROTOCOL"), env("EXPORTER_OTLP_PROTOCOL"), "http/"); !strings.HasPrefix(protocol, "http/") {
		a.Log.Warn("no spans are exported; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and the collector's HTTP port", "protocol", protocol)
		return nil, func() {}, nil
	} else if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		a.Log.Warn("no spans are exported; OTEL_EXPORTER_OTLP_ENDPOINT must look like http://host:4318")
		return nil, func() {}, nil //nolint:nilerr // the relay runs without spans
	}
	if exact == "" {
		endpoint = endpoint.JoinPath("v1/traces")
	}
	endpoint.Path = "/" + strings.TrimPrefix(endpoint.Path, "/")
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(endpoint.String()))
	if err != nil {
		return nil, nil, fmt.Errorf("set up the export of spans (check the OTEL_EXPORTER_OTLP_ variables): %w", err)
	}
	// The provider lets these override OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES, so they are merged in last.
	about, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName(service)), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		a.Log.Warn("some of OTEL_RESOURCE_ATTRIBUTES was left out", "error", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(loggedExporter{exporter, a.Log}), sdktrace.WithResource(about))
	return provider, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			a.Log.Warn("the last spans were not exported", "error", err)
		}
	}, nil
}

// A loggedExporter puts failures in our log, in its format. The SDK would print them through a global.
type loggedExporter struct {
	sdktrace.SpanExporter
	log *slog.Logger
}

func (e loggedExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		e.log.WarnContext(ctx, "spans were dropped; check the OTLP collector", "spans", len(spans), "error", err)
	}
	return nil
}

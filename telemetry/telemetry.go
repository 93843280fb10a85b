package telemetry

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/retry"
)

// Config says where metrics and spans go. It needs a Registerer, a TracerProvider or both.
type Config struct {
	// Registerer takes the metrics. Nil means that none are exported.
	Registerer prometheus.Registerer
	// TracerProvider makes the spans. Nil means that there are none, and that no trace context is passed on.
	TracerProvider trace.TracerProvider
	// Budgets are exported from the start. Those of handlers and operations are added when they are first used.
	Budgets []*retry.Budget
	// MaxNames bounds how many topics, consumers, operations or budgets get series of their own.
	// Further ones are counted together, as "(other)". Zero means 200.
	MaxNames int
	// MaxRelaySpans bounds the relay's spans a second, so that tracing cannot slow the draining of a backlog.
	// A message without one still carries its trace to the handler. Zero means 2,000.
	MaxRelaySpans int
	// Logger hears why a watched database could not be read. Nil means slog.Default().
	Logger *slog.Logger
}

// Telemetry makes observers that share one set of metrics. It is safe for concurrent use.
type Telemetry struct {
	tracer        trace.Tracer // nil without a provider
	maxRelaySpans int

	outbox    *outboxMetrics
	relay     *relayMetrics
	inbox     *inboxMetrics
	once      *onceMetrics
	budgets   *budgets
	databases *databases
}

// New registers the metrics. A Registerer takes only one Telemetry, unless prometheus.WrapRegistererWith tells them apart.
func New(cfg Config) (*Telemetry, error) {
	if cfg.Registerer == nil && cfg.TracerProvider == nil {
		return nil, errors.New("telemetry: give a Registerer, a TracerProvider or both")
	}
	if cfg.MaxNames < 0 || cfg.MaxRelaySpans < 0 {
		return nil, errors.New("telemetry: MaxNames and MaxRelaySpans cannot be negative; zero is the default")
	}
	m := &metrics{maxNames: cmp.Or(cfg.MaxNames, 200)}
	shared := newWorkMetrics(m)
	t := &Telemetry{
		maxRelaySpans: cmp.Or(cfg.MaxRelaySpans, 2000),
		outbox:        newOutboxMetrics(m),
		relay:         newRelayMetrics(m),
		inbox:         newInboxMetrics(m, shared),
		once:          newOnceMetrics(m, shared),
		budgets:       newBudgets(m),
		databases:     newDatabases(m, cmp.Or(cfg.Logger, slog.Default())),
	}
	for _, b := range cfg.Budgets {
		t.budgets.add(b)
	}
	if cfg.TracerProvider != nil {
		t.tracer = cfg.TracerProvider.Tracer("github.com/postroom/postroom/telemetry", trace.WithSchemaURL(semconv.SchemaURL))
	}
	if cfg.Registerer != nil {
		if err := cfg.Registerer.Register(m); err != nil {
			return nil, fmt.Errorf("telemetry: register the metrics (share one Telemetry in a process): %w", err)
		}
	}
	return t, nil
}

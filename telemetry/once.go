package telemetry

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

type onceMetrics struct {
	operations *family[operation]
}

type operation struct {
	work
	unknown, conflicts prometheus.Counter
}

func newOnceMetrics(m *metrics, shared *workMetrics) *onceMetrics {
	unknown := m.counter("postroom_operation_unknown_total", "Times that an operation became unknown.", "operation")
	conflicts := m.counter("postroom_operation_conflicts_total", "Requests refused because their key came before with another input.", "operation")
	reasons := append(state.KindOperation.ReasonCodes(), state.KindConflict.ReasonCodes()...)
	return &onceMetrics{newFamily(m, func(name string) *operation {
		return &operation{shared.start("operation", name, reasons), unknown.WithLabelValues(name), conflicts.WithLabelValues(name)}
	})}
}

// Once returns the observer for once.Config. Name the operations, so that their series start at zero:
// Prometheus sees no increase in a series whose first sample is already 1.
func (t *Telemetry) Once(operations ...string) once.Observer {
	for _, name := range operations {
		t.once.operations.of(name)
	}
	return onceObserver{t}
}

type onceObserver struct{ t *Telemetry }

func (o onceObserver) TraceParent(ctx context.Context) string {
	if o.t.tracer == nil {
		return ""
	}
	return inject(ctx)[wire.TraceParent]
}

func (o onceObserver) Begin(ctx context.Context, s once.Step) (context.Context, func(error)) {
	op, start := o.t.once.operations.of(s.Operation), time.Now()
	o.t.budgets.add(s.Budget)
	var span trace.Span
	if o.t.tracer != nil {
		// Internal, since the client that makes the request has the client span.
		ctx, span = o.t.resume(ctx, extract(s.TraceParent, ""), s.Kind+" "+s.Operation, trace.SpanKindInternal,
			[]attribute.KeyValue{attrOperation.String(s.Operation), attrKey.String(string(s.Key)), attrAttempt.Int(s.Attempt)})
	}
	return ctx, func(err error) {
		if s.Kind == "call" {
			op.took(start)
		}
		if errors.Is(err, once.ErrAccepted) || s.Kind == "lookup" && errors.Is(err, once.ErrNotFound) {
			err = nil // these are answers
		}
		if span != nil {
			end(span, err)
		}
	}
}

// Changed counts attempts as the console's charts do: a success that a lookup finds after a failed attempt is one after retry.
func (o onceObserver) Changed(c once.Change) {
	op := o.t.once.operations.of(c.Operation)
	if c.Cause == "conflict" {
		op.conflicts.Inc()
	}
	if c.Reason != "" {
		// This repeats the cause of a change that has been counted.
		op.deadLetters.add(c.Reason, 1)
		return
	}
	moved := c.From != c.To && c.Cause != oncestore.CauseReleased
	switch {
	case c.Cause == "replayed":
		op.duplicates.Inc()
	case moved && c.To == once.Succeeded:
		op.succeeded(c.From == once.Processing && c.Attempts <= 1, c.Attempts)
		op.completion.Observe(seconds(c.Age))
	case moved && c.From == once.Processing:
		op.failed(c.Attempts)
	}
	if moved && c.To == once.Unknown {
		op.unknown.Inc()
	}
	stop := retry.Stop(c.Cause)
	if stop == retry.StopAttempts {
		op.exhausted.Inc()
	}
	if moved && c.To == once.PermanentFailed ||
		stop == retry.StopAttempts || stop == retry.StopTimeLimit || stop == retry.StopDeadline || stop == retry.StopBudget {
		op.gaveUp(c.Attempts)
	}
}

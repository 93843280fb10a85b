package telemetry

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/retry"
)

// Attributes for which the conventions have no name.
const (
	attrAttempt   = attribute.Key("postroom.attempt")
	attrConsumer  = attribute.Key("postroom.consumer")
	attrReplay    = attribute.Key("postroom.replay")
	attrWaitsFor  = attribute.Key("postroom.waits_for")
	attrOperation = attribute.Key("postroom.operation.name")
	attrKey       = attribute.Key("postroom.operation.key")
)

// messaging returns a span's name and first attributes. topic is empty if the span covers several.
func messaging(operation, topic string) (string, []attribute.KeyValue) {
	attrs := append(make([]attribute.KeyValue, 0, 13),
		semconv.MessagingSystemKafka, semconv.MessagingOperationName(operation), semconv.MessagingOperationTypeKey.String(operation))
	if topic == "" {
		return operation, attrs
	}
	topic = label(topic)
	return operation + " " + topic, append(attrs, semconv.MessagingDestinationName(topic))
}

// inject returns ctx's W3C headers, if it has a span.
func inject(ctx context.Context) map[string]string {
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	return headers
}

// extract returns the span that W3C headers name. It is not valid if they are missing or malformed.
func extract(parent, state string) trace.SpanContext {
	if parent == "" {
		return trace.SpanContext{}
	}
	headers := propagation.MapCarrier{wire.TraceParent: parent, wire.TraceState: state}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), headers))
}

// resume starts a span in the trace in which stored work was asked for, however much later and wherever it runs.
// The span of ctx is its parent only if that is in the same trace, or there is no origin. Both are kept as links otherwise.
func (t *Telemetry) resume(ctx context.Context, origin trace.SpanContext, name string, kind trace.SpanKind, attrs []attribute.KeyValue) (context.Context, trace.Span) {
	var links []trace.Link
	if here := trace.SpanContextFromContext(ctx); origin.IsValid() {
		links = append(links, trace.Link{SpanContext: origin})
		if here.TraceID() != origin.TraceID() {
			ctx = trace.ContextWithRemoteSpanContext(ctx, origin)
			if here.IsValid() {
				links = append(links, trace.Link{SpanContext: here})
			}
		}
	}
	return t.tracer.Start(ctx, name, trace.WithSpanKind(kind), trace.WithAttributes(attrs...), trace.WithLinks(links...)) //nolint:spancheck // the caller ends it
}

// end records what sort of error there was. Its text may quote a payload, and a span cannot be erased.
func end(span trace.Span, err error) {
	if waiting, ok := errors.AsType[*task.Waiting](err); ok {
		span.SetAttributes(attrWaitsFor.String(waiting.Operation))
	} else if err != nil && span.IsRecording() {
		span.SetAttributes(semconv.ErrorTypeKey.String(label(cmp.Or(retry.Classify(err).Code, semconv.ErrorType(err).Value.AsString()))))
		span.SetStatus(codes.Error, "")
	}
	span.End()
}

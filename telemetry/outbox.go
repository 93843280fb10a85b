package telemetry

import (
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/outbox"
)

type outboxMetrics struct {
	topics   *family[prometheus.Counter]
	failures *prometheus.CounterVec
}

func newOutboxMetrics(m *metrics) *outboxMetrics {
	enqueued := m.counter("postroom_enqueued_messages_total", "Messages enqueued, whether or not their transaction then committed.", "topic")
	return &outboxMetrics{
		topics:   newFamily(m, func(topic string) *prometheus.Counter { return new(enqueued.WithLabelValues(topic)) }),
		failures: m.counter("postroom_enqueue_failures_total", "Calls of Enqueue that failed."),
	}
}

// Outbox returns the observer for outbox.Config. It puts the caller's trace into each message that has none.
// The series of the topics named start at zero; other topics get theirs when they are first seen.
func (t *Telemetry) Outbox(topics ...string) outbox.Observer {
	for _, topic := range topics {
		t.outbox.topics.of(topic)
	}
	return outboxObserver{t, t.outbox.failures.WithLabelValues()}
}

type outboxObserver struct {
	t        *Telemetry
	failures prometheus.Counter
}

func (o outboxObserver) Enqueue(ctx context.Context, msgs []outbox.Message) (map[string]string, func(error)) {
	var (
		span    trace.Span
		headers map[string]string
	)
	if o.t.tracer != nil && len(msgs) > 0 {
		ctx, span = o.start(ctx, msgs)
		headers = inject(ctx)
	}
	// Topics are counted only once they are known to be valid, so that mistakes take up no names.
	return headers, func(err error) {
		if span != nil {
			end(span, err)
		}
		if err != nil {
			o.failures.Inc()
			return
		}
		for i := range msgs {
			(*o.t.outbox.topics.of(msgs[i].Topic)).Inc()
		}
	}
}

func (o outboxObserver) start(ctx context.Context, msgs []outbox.Message) (context.Context, trace.Span) {
	topic := msgs[0].Topic
	if slices.ContainsFunc(msgs, func(m outbox.Message) bool { return m.Topic != topic }) {
		topic = ""
	}
	name, attrs := messaging("create", topic)
	if len(msgs) > 1 {
		attrs = append(attrs, semconv.MessagingBatchMessageCount(len(msgs)))
	} else if msgs[0].ID != "" {
		attrs = append(attrs, semconv.MessagingMessageID(label(msgs[0].ID)))
	}
	return o.t.resume(ctx, trace.SpanContext{}, name, trace.SpanKindProducer, attrs)
}

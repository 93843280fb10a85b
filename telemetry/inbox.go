package telemetry

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/wire"
)

type inboxMetrics struct {
	consumers *family[consumer]
}

type consumer struct {
	work
	ignored, passed, queued, lost, rewound prometheus.Counter
	lag                                    prometheus.Gauge

	mu     sync.Mutex
	behind map[partition]int64 // of those that this process has now; lag is their sum
}

type partition struct {
	consumer, topic string
	number          int
}

func newInboxMetrics(m *metrics, shared *workMetrics) *inboxMetrics {
	ignored := m.counter("postroom_inbox_ignored_messages_total", "Messages of a type that no replica handles.", "consumer")
	passed := m.counter("postroom_inbox_other_shard_messages_total", "Messages passed over, since another shard takes them.", "consumer")
	queued := m.counter("postroom_inbox_queued_messages_total", "Messages parked without having run, as behind their key.", "consumer")
	lost := m.counter("postroom_inbox_lost_offsets_total", "Offsets that Kafka removed before they were read.", "consumer")
	rewound := m.counter("postroom_inbox_rewound_offsets_total", "Offsets that the consumer went back, as after a restore.", "consumer")
	lag := m.gauge("postroom_inbox_lag_offsets", "Offsets yet to be handled in the partitions that this process has.", "consumer")
	return &inboxMetrics{newFamily(m, func(name string) *consumer {
		return &consumer{
			work: shared.start("consumer", name, state.KindParked.ReasonCodes()), behind: map[partition]int64{}, lag: lag.WithLabelValues(name),
			ignored: ignored.WithLabelValues(name), queued: queued.WithLabelValues(name), lost: lost.WithLabelValues(name),
			passed: passed.WithLabelValues(name), rewound: rewound.WithLabelValues(name),
		}
	})}
}

// Inbox returns the observer for inbox.Config. Name the consumers, so that their series start at zero:
// Prometheus sees no increase in a series whose first sample is already 1.
func (t *Telemetry) Inbox(consumers ...string) event.Observer {
	for _, name := range consumers {
		t.inbox.consumers.of(name)
	}
	return inboxObserver{t}
}

type inboxObserver struct{ t *Telemetry }

func (o inboxObserver) Handle(ctx context.Context, call event.Call) (context.Context, func(error)) {
	c, start := o.t.inbox.consumers.of(call.Consumer), time.Now()
	if o.t.tracer == nil || len(call.Messages) == 0 {
		return ctx, func(error) { c.took(start) }
	}
	ctx, span := o.start(ctx, call)
	return ctx, func(err error) {
		c.took(start)
		end(span, err)
	}
}

// maxLinks is what the OpenTelemetry SDK keeps by default.
const maxLinks = 128

func messageOrigin(m *event.Message) trace.SpanContext {
	return extract(m.Header(wire.TraceParent), m.Header(wire.TraceState))
}

func (o inboxObserver) start(ctx context.Context, call event.Call) (context.Context, trace.Span) {
	m := &call.Messages[0]
	topic := m.Topic
	if slices.ContainsFunc(call.Messages[1:], func(next event.Message) bool { return next.Topic != topic }) {
		topic = ""
	}
	name, attrs := messaging("process", topic)
	attrs = append(attrs, attrConsumer.String(call.Consumer))
	if call.Group != "" {
		attrs = append(attrs, semconv.MessagingConsumerGroupName(label(call.Group)))
	}
	if len(call.Messages) > 1 {
		// A span has one parent, so a batch links to its messages instead.
		var links []trace.Link
		for i := 0; i < len(call.Messages) && len(links) < maxLinks; i++ {
			if origin := messageOrigin(&call.Messages[i]); origin.IsValid() {
				links = append(links, trace.Link{SpanContext: origin, Attributes: append(attrs[:0:0], semconv.MessagingMessageID(call.Messages[i].ID))})
			}
		}
		attrs = append(attrs, semconv.MessagingBatchMessageCount(len(call.Messages)))
		return o.t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attrs...), trace.WithLinks(links...)) //nolint:spancheck // Handle ends it
	}
	attrs = append(attrs, semconv.MessagingMessageID(m.ID), attrAttempt.Int(m.Attempt))
	if m.Partition >= 0 {
		attrs = append(attrs, semconv.MessagingDestinationPartitionID(strconv.Itoa(m.Partition)), semconv.MessagingKafkaOffsetKey.Int64(m.Offset))
	}
	if m.Payload == nil {
		attrs = append(attrs, semconv.MessagingKafkaMessageTombstone(true))
	}
	if m.Replay {
		attrs = append(attrs, attrReplay.Bool(true))
	}
	return o.t.resume(ctx, messageOrigin(m), name, trace.SpanKindConsumer, attrs)
}

func (o inboxObserver) Settled(out event.Outcome) {
	c := o.t.inbox.consumers.of(out.Consumer)
	o.t.budgets.add(out.Budget)
	if out.Result != event.Applied && out.Attempt > 0 {
		c.failed(out.Attempt)
	}
	switch out.Result {
	case event.Applied:
		c.succeeded(out.Attempt <= 1, out.Attempt)
		// A replayed message is as old as the operator chose, which says nothing of how fast work flows.
		if !out.Time.IsZero() && !out.Replay {
			c.completion.Observe(seconds(time.Since(out.Time)))
		}
	case event.Duplicate:
		c.duplicates.Inc()
	case event.Ignored:
		c.ignored.Inc()
	case event.Queued:
		c.queued.Inc()
	case event.Dead:
		c.deadLetters.add(string(out.Reason), 1)
		c.gaveUp(out.Attempt)
		if state.Reason(out.Reason) == state.DeadAttempts {
			c.exhausted.Inc()
		}
	case event.OtherShard:
		c.passed.Inc()
	case event.Retrying, event.Waiting:
	}
}

func (o inboxObserver) Progress(p event.Progress) {
	c := o.t.inbox.consumers.of(p.Consumer)
	c.lost.Add(float64(max(p.Lost, 0)))
	c.rewound.Add(float64(max(p.Rewound, 0)))
	key, behind := partition{p.Consumer, p.Topic, p.Partition}, max(p.End-p.Next, 0)
	if p.Released || p.Next < 0 {
		behind = 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lag.Add(float64(behind - c.behind[key]))
	if c.behind[key] = behind; behind == 0 {
		delete(c.behind, key)
	}
}

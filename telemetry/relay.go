package telemetry

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/relay/observe"
)

type relayMetrics struct {
	topics                *family[relayTopic]
	active, fault         *prometheus.GaugeVec
	skippedSpans, batches *prometheus.CounterVec
	fleet                 *fleetMetrics
}

type relayTopic struct {
	published prometheus.Counter
	latency   prometheus.Observer
	held      reasonCounters
}

func newRelayMetrics(m *metrics) *relayMetrics {
	published := m.counter("postroom_relay_published_messages_total", "Messages that Kafka acknowledged.", "topic")
	latency := m.histogram("postroom_relay_latency_seconds", "Time from enqueuing a message, or its falling due, to Kafka's acknowledgement.", waitBuckets, "topic")
	held := m.counter("postroom_relay_held_messages_total", "Messages that the relay put aside.", "topic", "reason")
	return &relayMetrics{
		topics: newFamily(m, func(topic string) *relayTopic {
			return &relayTopic{published.WithLabelValues(topic), latency.WithLabelValues(topic), newReasonCounters(held, state.KindHeld.ReasonCodes(), topic)}
		}),
		fleet:        newFleetMetrics(m),
		active:       m.gauge("postroom_relay_active", "Relays in this process that hold a lease."),
		fault:        m.gauge("postroom_relay_fault", "Relays in this process that cannot work."),
		batches:      m.counter("postroom_relay_published_batches_total", "Batches, each of one partition, that Kafka acknowledged."),
		skippedSpans: m.counter("postroom_relay_skipped_spans_total", "Sampled messages that got no send span, because there were too many in a second."),
	}
}

// Relay returns the observer for one relay or fleet. The series of the topics named start at zero;
// other topics get theirs when they are first seen.
func (t *Telemetry) Relay(topics ...string) observe.Observer {
	m := t.relay
	for _, topic := range topics {
		m.topics.of(topic)
	}
	return &relayObserver{
		t: t, active: m.active.WithLabelValues(), fault: m.fault.WithLabelValues(),
		batches: m.batches.WithLabelValues(), skippedSpans: m.skippedSpans.WithLabelValues(), statuses: map[string]observe.Status{},
	}
}

type relayObserver struct {
	t                     *Telemetry
	active, fault         prometheus.Gauge
	batches, skippedSpans prometheus.Counter

	mu       sync.Mutex
	statuses map[string]observe.Status // by outbox
	second   time.Time                 // when the count of spans began
	spans    int
}

func (o *relayObserver) Published(p observe.Published) {
	topic := o.t.relay.topics.of(p.Topic)
	o.batches.Inc()
	topic.published.Add(float64(len(p.Messages)))
	observeLatencies(topic.latency, p)
	if p.Outbox != "" {
		o.t.relay.fleet.published(o, p)
	}
	if o.t.tracer == nil {
		return
	}
	skipped := 0
	for i, m := range p.Messages {
		if !looksSampled(m.Headers) {
			continue
		}
		if skipped == 0 && o.maySpan(p.End) {
			o.span(p, i)
		} else {
			skipped++
		}
	}
	o.skippedSpans.Add(float64(skipped))
}

// observeLatencies gathers times before it observes them. Each is a cache miss in a backlog,
// and the histogram's atomic writes would keep those from overlapping.
func observeLatencies(latency prometheus.Observer, p observe.Published) {
	var micros [64]int64
	end := p.End.UnixMicro()
	for chunk := range slices.Chunk(p.Messages, len(micros)) {
		for i, m := range chunk {
			micros[i] = end - m.Time.UnixMicro()
		}
		for _, n := range micros[:len(chunk)] {
			latency.Observe(float64(max(n, 0)) / 1e6) // two machines' clocks can make it negative
		}
	}
}

func (o *relayObserver) maySpan(now time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if now.Sub(o.second) >= time.Second {
		o.second, o.spans = now, 0
	}
	o.spans++
	return o.spans <= o.t.maxRelaySpans
}

var traceParentName = []byte(`"` + wire.TraceParent + `"`)

// looksSampled spares most messages a JSON decoder. It finds each sampled traceparent
// that is written without escapes, and may take other text for one.
func looksSampled(headers []byte) bool {
	const lastFlag = len(`"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-0`)
	for {
		at := bytes.Index(headers, traceParentName)
		if at < 0 {
			return false
		}
		headers = headers[at+len(traceParentName):]
		if quote := bytes.IndexByte(headers, '"'); quote >= 0 && quote+lastFlag < len(headers) {
			switch headers[quote+lastFlag] {
			case '1', '3', '5', '7', '9', 'b', 'd', 'f':
				return true
			}
		}
	}
}

func originOf(headers []byte) trace.SpanContext {
	var h wire.Headers
	if json.Unmarshal(headers, &h) != nil {
		return trace.SpanContext{}
	}
	return extract(h[wire.TraceParent], h[wire.TraceState])
}

// span is made after the fact, as a child of the message's own context, which the record carries on unchanged.
func (o *relayObserver) span(p observe.Published, i int) {
	m := p.Messages[i]
	origin := originOf(m.Headers)
	if !origin.IsSampled() {
		return
	}
	name, attrs := messaging("send", p.Topic)
	attrs = append(attrs, semconv.MessagingMessageID(string(m.ID)), semconv.MessagingDestinationPartitionID(strconv.Itoa(p.Partition)))
	if p.Offset >= 0 {
		attrs = append(attrs, semconv.MessagingKafkaOffsetKey.Int64(p.Offset+int64(i)))
	}
	if m.Payload == nil {
		attrs = append(attrs, semconv.MessagingKafkaMessageTombstone(true))
	}
	_, span := o.t.tracer.Start(trace.ContextWithRemoteSpanContext(context.Background(), origin), name, trace.WithTimestamp(p.Start),
		trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attrs...), trace.WithLinks(trace.Link{SpanContext: origin}))
	span.End(trace.WithTimestamp(p.End))
}

func (o *relayObserver) Held(h observe.Held) {
	o.t.relay.topics.of(h.Topic).held.add(string(h.Reason), h.Count)
}

// StatusChanged adds only the difference, since several relays may share the gauges.
func (o *relayObserver) StatusChanged(s observe.Status) {
	o.mu.Lock()
	defer o.mu.Unlock()
	before := o.statuses[s.Outbox]
	if o.statuses[s.Outbox] = s; s.Removed {
		s.Active, s.Fault = false, nil
		delete(o.statuses, s.Outbox)
	}
	o.active.Add(one(s.Active) - one(before.Active))
	o.fault.Add(one(s.Fault != nil) - one(before.Fault != nil))
	if s.Outbox != "" {
		o.t.relay.fleet.statusChanged(o, s)
	}
}

func one(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

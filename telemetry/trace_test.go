package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"go.opentelemetry.io/otel/trace"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/retry"
	"github.com/postroom/postroom/telemetry"
)

var (
	quickly   = retry.Policy{MaxAttempts: 3, BaseWait: time.Millisecond, MaxWait: time.Millisecond}
	errSecret = retry.Retryable(errors.New("card hunter2 was declined"))
)

// charging runs an operation whose input says how many attempts fail.
func (r *rig) charging(db *testenv.Database) *once.Operation[int, int] {
	store, err := once.New(db.DB, once.Config{Schema: db.Schema, PollInterval: 10 * time.Millisecond, Logger: testenv.Logger(r.t), Observer: r.Once("charge")})
	testenv.Must(r.t, err)
	charge, err := once.Declare(store, once.Spec[int, int]{Name: "charge", Retry: quickly,
		Call: func(_ context.Context, req once.Request[int]) (res once.Result[int], err error) {
			if req.Input < 0 {
				err = errors.New("the line went dead")
			} else if req.Attempt <= req.Input {
				err = errSecret
			}
			return res, err
		}})
	testenv.Must(r.t, err)
	testenv.Go(r.t, store.Run)
	return charge
}

func (r *rig) billing(db *testenv.Database, route inbox.Route, h inbox.Handler) *inbox.Inbox {
	in, err := inbox.New(db.DB, "billing", inbox.Config{
		Schema: db.Schema, Retry: quickly, PollInterval: 20 * time.Millisecond, Logger: testenv.Logger(r.t), Observer: r.Inbox("billing"),
	})
	testenv.Must(r.t, err)
	in.Handle(route, h)
	return in
}

func TestOneTraceFromRequestToRetriesAndOperations(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	db, topic := testenv.DB(t), testenv.Topic(t, 1)
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: testenv.Brokers(t)})
	testenv.Must(t, err)
	publisher, err := kafka.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(t, err)
	carrier, err := relay.New(db.Connector, publisher, relay.Config{Schema: db.Schema, Logger: testenv.Logger(t), Observer: r.Relay()})
	testenv.Must(t, err)
	testenv.Go(t, carrier.Run)
	charge := r.charging(db)
	in := r.billing(db, inbox.Route{Topic: topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if m.Attempt == 1 {
			return errSecret
		}
		return charge.Submit(ctx, tx, once.NewKey("order", "1"), 1)
	})
	source := kafka.Source(kafkaio.SourceConfig{Group: testenv.Name("billing"), RefreshInterval: 50 * time.Millisecond})
	testenv.Go(t, func(ctx context.Context) error {
		ctx, span := r.provider.Tracer("").Start(ctx, "a span that outlives every message")
		defer span.End()
		return in.Run(ctx, source)
	})

	box, err := outbox.New(outbox.Config{Schema: db.Schema, Observer: r.Outbox()})
	testenv.Must(t, err)
	ctx, request := r.provider.Tracer("").Start(t.Context(), "request", trace.WithSpanKind(trace.SpanKindServer))
	db.InTx(func(tx *sqlx.Tx) error {
		return box.Enqueue(ctx, tx, outbox.Message{Topic: topic, ID: "m1", Key: []byte("hunter2"), Payload: []byte("hunter2")})
	})
	request.End()
	testenv.Eventually(t, "there are seven spans", func() bool { return len(r.spans.GetSpans()) >= 7 })

	spans, names := r.spans.GetSpans(), map[trace.SpanID]string{}
	for _, s := range spans {
		names[s.SpanContext.SpanID()] = s.Name
	}
	var got []string
	for _, s := range spans {
		attrs := map[string]string{}
		for _, a := range s.Attributes {
			attrs[string(a.Key)] = a.Value.String()
		}
		if s.SpanContext.TraceID() != request.SpanContext().TraceID() || strings.Contains(fmt.Sprint(attrs, s.Status, s.Events), "hunter2") {
			t.Errorf("%s is in another trace, or has content: %v", s.Name, attrs)
		}
		if strings.HasSuffix(s.Name, topic) && (attrs["messaging.system"] != "kafka" || attrs["messaging.message.id"] != "m1" ||
			attrs["messaging.operation.name"]+" "+attrs["messaging.destination.name"] != s.Name ||
			s.SpanKind != trace.SpanKindProducer && attrs["messaging.kafka.offset"] != "0") {
			t.Errorf("%s has the attributes %v", s.Name, attrs)
		}
		line := fmt.Sprintf("%s > %s: %s #%s %s", names[s.Parent.SpanID()], s.Name, s.SpanKind, attrs["postroom.attempt"], s.Status.Code)
		got = append(got, strings.ReplaceAll(line, " "+topic, ""))
	}
	slices.Sort(got)
	if want := []string{
		" > request: server # Unset",
		"create > process: consumer #1 Error",
		"create > process: consumer #2 Unset",
		"create > send: client # Unset",
		"process > call charge: internal #1 Error",
		"process > call charge: internal #2 Unset",
		"request > create: producer # Unset",
	}; !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	r.expect(fmt.Sprintf(`
		enqueued_messages_total{topic=%[1]q} 1
		relay_published_messages_total{topic=%[1]q} 1
		relay_latency_seconds_count{topic=%[1]q} 1`, topic))
}

const sampled = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func TestBatchSpanLinksToItsMessages(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	messages := make([]inbox.Message, 3)
	for i, parent := range []string{sampled, "nonsense", strings.Replace(sampled, "0a", "1a", 1)} {
		messages[i].Topic, messages[i].Headers = "orders", []inbox.Header{{Name: "traceparent", Value: []byte(parent)}}
	}
	_, done := r.Inbox().Handle(t.Context(), inbox.Call{Consumer: "billing", Messages: messages})
	done(nil)
	if s := r.spans.GetSpans()[0]; s.Name != "process orders" || s.Parent.IsValid() || len(s.Links) != 2 {
		t.Errorf("got %+v", s)
	}
}

func batchOf(n int, parent string, end time.Time) relay.Published {
	m := &relay.Message{Time: end, Headers: []byte(`{"ce_source":"/shop","traceparent":"` + parent + `"}`)}
	return relay.Published{Topic: "orders", Messages: slices.Repeat([]*relay.Message{m}, n), Start: end, End: end}
}

func TestRelaySpansAreBoundedAndFollowSampling(t *testing.T) {
	r := newRig(t, telemetry.Config{MaxRelaySpans: 10})
	o, now := r.Relay(), time.Now()
	o.Published(batchOf(100, strings.TrimSuffix(sampled, "1")+"0", now))
	o.Published(batchOf(100, sampled, now))
	o.Published(batchOf(5, sampled, now.Add(time.Second)))
	if n := len(r.spans.GetSpans()); n != 15 {
		t.Errorf("%d spans, want 15", n)
	}
	r.expect("relay_skipped_spans_total 90")
}

package telemetry

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/postroom/postroom/relay"
)

const parentLessFlags = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-"

func FuzzLooksSampled(f *testing.F) {
	f.Add("a", "traceparent", parentLessFlags+"01")
	f.Add(`a"traceparent`, parentLessFlags+"00", parentLessFlags+"03")
	f.Add(`"traceparent"`, "", "")
	f.Fuzz(func(t *testing.T, name, value, parent string) {
		looksSampled([]byte(name))
		headers, err := json.Marshal(map[string]string{name: value, "traceparent": parent})
		if err != nil {
			t.Fatal(err)
		}
		if originOf(headers).IsSampled() && !looksSampled(headers) {
			t.Errorf("%s was passed over", headers)
		}
	})
}

// An operation is one published message.
func BenchmarkRelayObserver(b *testing.B) {
	for name, flags := range map[string]string{"untraced": "", "unsampled": "00", "sampled": "01"} {
		b.Run(name, func(b *testing.B) {
			t, err := New(Config{Registerer: prometheus.NewRegistry(), TracerProvider: sdktrace.NewTracerProvider()})
			if err != nil {
				b.Fatal(err)
			}
			m := &relay.Message{Time: time.Now()}
			if flags != "" {
				m.Headers = []byte(`{"ce_source":"/shop","traceparent":"` + parentLessFlags + flags + `"}`)
			}
			o, p := t.Relay(), relay.Published{Topic: "orders", Messages: slices.Repeat([]*relay.Message{m}, 500), End: m.Time}
			b.ReportAllocs()
			for n := 0; n < b.N; n += len(p.Messages) {
				p.End = p.End.Add(2 * time.Millisecond) // 250,000 a second
				o.Published(p)
			}
		})
	}
}

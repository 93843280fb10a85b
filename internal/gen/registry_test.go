package gen

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/internal/gen/golden/protobuf"
	"github.com/postroom/postroom/internal/gen/golden/registered"
)

func newRegistry(t *testing.T) *srfake.Registry {
	server := srfake.New()
	t.Cleanup(server.Close)
	return server
}

// registersGolden registers the golden packages, and then publishes with a codec that only looks schemas up.
func registersGolden(t *testing.T, url, prefix string, strategy registry.Strategy) string {
	dir, err := filepath.Abs("golden")
	m := module{t, dir}
	m.must(err)
	args := []string{"registry", "register", "./registered", "--registry-url", url, "--subjects", string(strategy), "--topic-prefix", prefix}
	out := m.outboxgen(0, append(args, "./protobuf")...)
	m.contains(out, "15 new, 0 already registered")
	if again := m.outboxgen(0, args...); again != "0 new, 13 already registered\n" {
		t.Errorf("a second run printed:\n%s", again)
	}
	codec, err := registry.New(registry.Config{URL: url, Subjects: strategy, TopicPrefix: prefix, Timeout: time.Minute})
	m.must(err)
	p := registered.NewPublisher(nil).WithCodec(codec)
	_, err = p.PaymentSettledMessage(t.Context(), registered.PaymentSettled{ID: [16]byte{1}, Amount: "1.5", Method: registered.Card})
	m.must(err)
	_, err = p.PaymentRefundedMessage(t.Context(), registered.PaymentRefunded{ID: [16]byte{1}})
	m.must(err)
	_, err = p.PayerJoinedV1Message(t.Context(), registered.PayerJoinedV1{ID: "1"})
	m.must(err)
	_, err = protobuf.NewPublisher(nil).WithCodec(codec).OrderPaidMessage(t.Context(), &protobuf.OrderPaid{OrderId: "1"})
	m.must(err)
	return out
}

func TestRegistry_RegistersWhatTheCodecLooksUp(t *testing.T) {
	t.Parallel()
	out := registersGolden(t, newRegistry(t).URL(), "staging.", registry.ByTopic)
	if old, next := strings.Index(out, "payer.joined v1 under staging.payers-value"), strings.Index(out, "payer.joined v2 under staging.payers-value"); old < 0 || next < old {
		t.Errorf("the versions are not in order:\n%s", out)
	}
}

const twoOnATopic = `package events

//outbox:event order.placed topic=orders key=ID schema=avro key-schema=avro
type Placed struct{ ID string }

//outbox:event order.paid topic=orders key=ID schema=avro key-schema=avro
type Paid struct{ ID string }

//outbox:event theirs topic=theirs consumed schema=avro
type Theirs struct{ ID string }
`

func TestRegistry_ChecksEverythingAndChangesNothing(t *testing.T) {
	t.Parallel()
	m, server := newModule(t), newRegistry(t)
	url := "--registry-url=" + server.URL()
	m.write("events.go", twoOnATopic)
	m.contains(m.outboxgen(1, "registry", "check", url), "STALE")
	m.outboxgen(0)

	// The registry has neither, so it would pass both.
	m.contains(m.outboxgen(1, "registry", "register", url), "events.go:3:56: INCOMPATIBLE: order.placed v1 cannot follow order.paid v1 under subject orders-value", "--subjects topic-record")
	m.must(server.SetCompat("orders-value", sr.CompatNone))
	m.contains(m.outboxgen(0, "registry", "check", url), "3 new, 0 already registered")
	const want = `would register the key of order.paid v1 under orders-key
would register order.paid v1 under orders.OrderPaid
would register order.placed v1 under orders.OrderPlaced
3 new, 0 already registered
`
	if got := m.outboxgen(0, "registry", "register", "--dry-run", "--subjects=record", url); got != want {
		t.Errorf("a dry run printed:\n%s", got)
	}

	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasPrefix(r.URL.Path, "/compatibility/subjects/orders-orders.")
		if refused {
			_, _ = io.WriteString(w, `{"is_compatible": false, "messages": ["the field\nID \u001b[2Jlacks a default"]}`)
		}
		return refused
	})
	out := m.outboxgen(1, "registry", "register", "--subjects=topic-record", url)
	m.contains(out, "events.go:3:56: INCOMPATIBLE: subject orders-orders.OrderPlaced refuses order.placed v1: the field", "events.go:6:54: INCOMPATIBLE", "lacks a default")
	if strings.Count(out, "\n") != 2 || strings.Contains(out, "\x1b") {
		t.Errorf("the registry's text is not kept to one plain line: %q", out)
	}
	if server.SubjectExists("orders-key") {
		t.Error("a check, a dry run or a refused run registered the key")
	}

	server.Close()
	m.contains(m.outboxgen(1, "registry", "check", url), "the schema registry is unavailable")
}

func TestRegistry_WrongCalls(t *testing.T) {
	t.Parallel()
	m := module{t, t.TempDir()}
	m.contains(m.outboxgen(0, "registry", "--help"), "--dry-run")
	m.contains(m.outboxgen(2, "registry"), "check or register")
	m.contains(m.outboxgen(2, "registry", "regster"), "did you mean register?")
	m.contains(m.outboxgen(2, "registry", "check", "--registry-url="), "POSTROOM_REGISTRY_URL")
	m.contains(m.outboxgen(2, "registry", "check", "--subjects=name"), "topic-record")
	m.contains(m.outboxgen(2, "registry", "check", "--registry-url=localhost:8081"), "https://")
}

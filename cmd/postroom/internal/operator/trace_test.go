package operator

import (
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestTraceFindsAnOrderThatIsOnlyInKafka(t *testing.T) {
	t.Parallel()
	r, billing := rig.New(t, time.Millisecond), testenv.DB(t)
	billing.Do(`INSERT INTO postroom.inbox_route (consumer, route) VALUES ('invoices', $1 || '/')`, r.Topic)
	r.StartRelay()
	r.Send("m1", "ORD-1", "fine")
	r.Await(0, "outbox")
	sh := newShell(t).With(map[string]string{"POSTROOM_DATABASE_URL": "shop:" + r.Schema + "=" + r.URL + " billing:" + billing.Schema + "=" + billing.URL})
	brokers := "--brokers=" + strings.Join(testenv.Brokers(t), ",")

	sh.Run(1, "Partial: Kafka was not searched", "trace", "ORD-1")
	for _, want := range []string{"Message m1 (order.placed)", "consumer invoices in billing", "Waiting: stopped", "enqueued, by the message's own time"} {
		sh.Run(0, want, "trace", "ORD-1", brokers)
	}
	sh.Run(1, "no record of it in shop, billing, nor in the 1 Kafka record", "trace", "ORD-2", brokers)
	trace := decode[admin.Trace](t, sh.Run(0, "", "trace", "ORD-1", brokers, "--json"))
	if trace.Partial || len(trace.Databases) != 2 || trace.Journeys[0].Steps[2].Database != "billing" {
		t.Errorf("got %+v", trace)
	}
}

package relay_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay"
)

func TestQuotaIsWaitedOutAndNamed(t *testing.T) {
	t.Parallel()
	w, cluster := fakeWorld(t)
	w.tune = (*relay.Relay).SmallPages // so that a failing partition would be held at once
	w.kafka.Timeout = time.Second
	topic := w.topic(1)
	var until atomic.Pointer[time.Time]
	cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		res := req.ResponseKind().(*kmsg.ProduceResponse)
		res.ThrottleMillis = 4000 // several heartbeats, since one must name the wait
		res.Topics = []kmsg.ProduceResponseTopic{{Topic: topic, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.NotEnoughReplicas.Code}}}}
		until.Store(new(time.Now().Add(4 * time.Second)))
		return res, nil, true
	})
	w.onSend(func(ctx context.Context, batches []transport.Batch, send func(context.Context) error) error {
		err := send(ctx)
		if end := until.Load(); batches[0].Sent > 0 && time.Now().Before(*end) {
			t.Error("a batch was sent before the broker's time was up")
		}
		return err
	})
	w.enqueue(series(topic, 1, 0, 50)...)
	r := w.start()
	w.until(1, `relay_instance WHERE waiting @> '[{"reason": "quota"}]'`)
	w.enqueue(series(topic, 1, 50, 2000)...)
	if got := w.expect(topic, 2000); len(got) != 2000 || r.held.Load() > 0 {
		t.Errorf("the topic has %d records, and %d messages were held", len(got), r.held.Load())
	}
}

func TestFencingComesBackWithinTheTerm(t *testing.T) {
	t.Parallel()
	w, cluster := fakeWorld(t)
	w.kafka.Timeout = 500 * time.Millisecond
	topic := w.topic(1)
	loading := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	w.enqueue(msg(topic, "k", 0))
	w.start()
	w.untilEmpty()
	term := testenv.One[string](w.Database, `SELECT token::text FROM postroom.relay_token`)
	loading.Remove()
	w.until(1, "relay_instance WHERE fenced")
	w.enqueue(msg(topic, "k", 1))
	if got := ids(w.expect(topic, 2)); got != "k/0 k/1" {
		t.Errorf("the topic has %s", got)
	}
	w.until(1, "relay_token WHERE token::text = $1", term)
}

func TestNoStall_BrokerHangsUpOnLargeRequests(t *testing.T) {
	t.Parallel()
	w, cluster := fakeWorld(t)
	topic := w.topic(1)
	cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		return nil, errors.New("too large"), len(req.AppendTo(nil)) > 1_010_000
	})
	msgs := series(topic, 10, 0, 10)
	for i := range msgs {
		msgs[i] = sized(msgs[i], 15_000)
	}
	w.enqueue(sized(msg(topic, "large", 0), 1_020_000))
	w.enqueue(msgs...)
	w.start()
	if got := w.expect(topic, 100); len(got) != 100 {
		t.Errorf("the topic has %d records", len(got))
	}
	w.until(1, "held WHERE refused AND reason = 'too_large' AND message_id = 'large/0'")
}

// No timeout of a statement or a request ends within this test, so a relay that waits out a second silent connection fails it.
func TestSilenceOfBothServersCostsOneLease(t *testing.T) {
	t.Parallel()
	w, _, kafka := proxiedWorld(t)
	w.cfg.Lease, w.kafka.Timeout = time.Second, time.Hour
	w.tune = func(r *relay.Relay) { r.SetStatementTimeout(time.Hour) }
	topic := w.topic(1)
	through, database := w.Proxied()
	w.enqueue(msg(topic, "k", 0))
	w.startOn(through)
	w.untilEmpty()
	kafka.Swallow()
	database.Swallow()
	w.enqueue(msg(topic, "k", 1))
	w.expect(topic, 2)
}

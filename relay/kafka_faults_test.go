package relay_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay"
)

type advertised struct {
	net.Listener
	addr net.Addr
}

func (a advertised) Addr() net.Addr { return a.addr }

// proxiedWorld has a Kafka that every client reaches through a proxy.
func proxiedWorld(t testing.TB) (w *world, cluster *kfake.Cluster, proxy *netfault.Proxy) {
	w, cluster = fakeWorld(t, kfake.ListenFn(func(network, address string) (net.Listener, error) {
		l, err := new(net.ListenConfig).Listen(t.Context(), network, address)
		if err != nil {
			return nil, err
		}
		if proxy, err = netfault.Start(l.Addr().String()); err != nil {
			return nil, err
		}
		t.Cleanup(proxy.Close)
		addr, err := net.ResolveTCPAddr("tcp", proxy.Addr())
		return advertised{l, addr}, err
	}))
	return w, cluster, proxy
}

func isProduce(request []byte) bool { return bytes.Contains(request, []byte("ce_specversion")) }

var produce = []kmsg.Key{kmsg.Produce}

func TestAtLeastOnce_NoDeleteWithoutAcknowledgement(t *testing.T) {
	t.Parallel()
	w, cluster, proxy := proxiedWorld(t)
	topic := w.topic(2)
	proxy.Down()
	w.enqueue(series(topic, 10, 0, 10)...)
	r := w.start()
	testenv.Eventually(t, "readiness names the brokers", r.failsWith("brokers"))
	w.until(1, "relay_instance WHERE fault LIKE '%broker%'")
	if live, body := r.probe("/healthz"); !live {
		t.Errorf("an outage fails liveness: %s", body)
	}
	w.until(100, "outbox")

	fault := cluster.Fault(kfake.Fault{Keys: produce, Err: kerr.NotEnoughReplicas, Count: -1})
	proxy.Up()
	w.until(1, "relay_instance WHERE waiting -> 0 ->> 'error' LIKE '%Not Enough Replicas%'")
	if n := w.Int(`SELECT (SELECT count(*) FROM postroom.outbox) + (SELECT count(*) FROM postroom.held WHERE NOT refused)`); n != 100 {
		t.Fatalf("%d of 100 messages are pending", n)
	}
	fault.Remove()
	w.expect(topic, 100)
	w.untilEmpty()
	testenv.Eventually(t, "ready", r.ready)
}

func TestAtLeastOnce_OutageLeavesMessagesInTheOutbox(t *testing.T) {
	t.Parallel()
	w, _, proxy := proxiedWorld(t)
	var attempts atomic.Int64
	w.onSend(func(ctx context.Context, _ []transport.Batch, send func(context.Context) error) error {
		attempts.Add(1)
		return send(ctx)
	})
	topic := w.topic(1)
	w.enqueue(msg(topic, "k0", 0))
	r := w.start()
	w.untilEmpty()
	proxy.Down()
	w.enqueue(series(topic, 1, 1, 50)...)
	testenv.Eventually(t, "readiness names the brokers", r.failsWith("brokers"))
	testenv.Eventually(t, "the partition fails for longer than it would take to be held", func() bool { return attempts.Load() > 14 })
	if n := w.Int(`SELECT count(*) FROM postroom.outbox`); n != 49 {
		t.Errorf("the outbox has %d of 49 messages", n)
	}
	proxy.Up()
	w.expect(topic, 50)
}

func TestKeyOrder_LostRequestsAndAnswers(t *testing.T) {
	t.Parallel()
	w, _, proxy := proxiedWorld(t)
	w.tune = (*relay.Relay).SmallPages
	topic := w.topic(2)
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	msgs := series(topic, 1, 0, 10_000)
	for i := range msgs {
		msgs[i] = sized(msgs[i], random.IntN(1<<random.IntN(11)))
	}
	w.enqueue(msgs...)
	var (
		mu     sync.Mutex
		faults int
	)
	proxy.SetRule(func(request []byte) netfault.Action {
		mu.Lock()
		defer mu.Unlock()
		if !isProduce(request) || random.IntN(8) > 0 {
			return netfault.Pass
		}
		faults++
		return []netfault.Action{netfault.Reset, netfault.ResetAfter}[faults%2]
	})
	w.start()
	w.untilEmpty()
	proxy.SetRule(nil)
	w.expect(topic, 10_000)
	mu.Lock()
	defer mu.Unlock()
	if faults < 2 {
		t.Errorf("only %d requests were disturbed", faults)
	}
}

func TestRepeatedBatchIsStoredOnce(t *testing.T) {
	t.Parallel()
	w, cluster := fakeWorld(t)
	topic := w.topic(1)
	fault := cluster.Fault(kfake.Fault{Keys: produce, Err: kerr.RequestTimedOut, Count: 2}) // stored all the same
	w.enqueue(series(topic, 1, 0, 5)...)
	w.start()
	w.untilEmpty()
	w.enqueue(msg(topic, "k0", 5))
	if got := w.expect(topic, 6); len(got) != 6 || fault.Hits() != 2 {
		t.Errorf("after %d timeouts the topic has %s", fault.Hits(), ids(got))
	}
}

// The broker stored a batch whose answer was lost. The next batch in its place has as many messages, but others.
func TestAtLeastOnce_RebuiltBatchIsNotTakenForADuplicate(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"fenced", "plain"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, cluster := fakeWorld(t)
			if name == "plain" {
				cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.TransactionalIDAuthorizationFailed, Count: -1})
			}
			topic := w.topic(1)
			fault := cluster.Fault(kfake.Fault{Keys: produce, Err: kerr.RequestTimedOut, Count: -1})
			early := w.open(msg(topic, "early", 0))
			w.enqueue(msg(topic, "late", 0))
			w.start()
			w.until(1, "held")
			w.until(1, "relay_instance WHERE partitions <> '{}' AND fenced = $1", name == "fenced")

			// Within one claim.
			w.discard("late/0")
			w.enqueue(msg(topic, "other", 0))
			w.read(topic, 2)
			// And after starting afresh.
			w.Do(`DELETE FROM postroom.relay_token`)
			testenv.Must(t, early.Commit())
			fault.Remove()
			w.untilEmpty()
			w.expect(topic, 3)
		})
	}
}

func TestNoStall_ForbiddenTopicAndInvalidRecord(t *testing.T) {
	t.Parallel()
	w, cluster := fakeWorld(t, kfake.NumBrokers(3))
	forbidden, picky := w.topic(2), w.topic(1)
	fault := cluster.Fault(kfake.Fault{Keys: produce, Topic: forbidden, Err: kerr.TopicAuthorizationFailed, Count: -1})
	cluster.Fault(kfake.Fault{Keys: produce, Topic: picky, Err: kerr.InvalidRecord, Count: -1, When: func(req kmsg.Request) bool {
		return bytes.Contains(req.AppendTo(nil), []byte("bad/0"))
	}})
	w.enqueue(series(forbidden, 6, 0, 10)...)
	w.enqueue(series(picky, 6, 0, 10)...)
	w.enqueue(msg(picky, "bad", 0), msg(picky, "bad", 1))
	w.enqueue(series(picky, 6, 10, 20)...)
	w.start()
	w.expect(picky, 120)
	w.until(1, "held WHERE refused AND reason = 'invalid' AND message_id = 'bad/0'")
	w.until(60, "held WHERE reason = 'forbidden' AND NOT refused")
	cluster.ShufflePartitionLeaders()
	fault.Remove()
	w.expect(forbidden, 60)
	w.until(2, "held")
}

func TestKeyOrder_LeadersMoveAndTopicIsRecreated(t *testing.T) {
	t.Parallel()
	w, cluster := fakeWorld(t, kfake.NumBrokers(3))
	topic := w.topic(6)
	w.start()
	for n := range 5 {
		w.enqueue(series(topic, 30, n*10, n*10+10)...)
		cluster.ShufflePartitionLeaders()
		w.untilEmpty()
	}
	w.expect(topic, 1500)
	testenv.Must(t, cluster.DeleteTopic(topic))
	w.enqueue(series(topic, 30, 0, 2)...)
	w.until(60, "held")
	w.create(topic, 2, nil)
	w.expect(topic, 60)
}

func TestSilentBrokerSocket(t *testing.T) {
	t.Parallel()
	w, _, proxy := proxiedWorld(t)
	w.kafka.Timeout = 500 * time.Millisecond
	topic := w.topic(1)
	w.enqueue(msg(topic, "k", 0))
	w.start()
	w.untilEmpty()
	proxy.Swallow()
	w.enqueue(msg(topic, "k", 1))
	w.expect(topic, 2)
}

func TestStopDuringABrokersSilenceKeepsTheMessage(t *testing.T) {
	t.Parallel()
	w, _, proxy := proxiedWorld(t)
	w.kafka.Timeout, w.cfg.DrainTimeout = time.Hour, 100*time.Millisecond
	topic := w.topic(1)
	var sending atomic.Bool
	proxy.SetRule(func(request []byte) netfault.Action {
		if isProduce(request) {
			sending.Store(true)
			return netfault.Swallow
		}
		return netfault.Pass
	})
	w.enqueue(msg(topic, "k", 0))
	r := w.start()
	testenv.Eventually(t, "the request hangs", sending.Load)
	r.stop()
	if n := w.Int(`SELECT count(*) FROM postroom.outbox`); n != 1 {
		t.Errorf("the outbox has %d messages, want the one that was not acknowledged", n)
	}
}

// The first relay freezes with a batch in hand, and sends it after the second has gone further.
func TestKeyOrder_TwoLeaders(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Lease = time.Second
	topic := w.topic(1)
	frozen, thaw, late := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	var once sync.Once
	w.onSend(func(ctx context.Context, batches []transport.Batch, send func(context.Context) error) (err error) {
		err = errors.New("not sent")
		once.Do(func() {
			close(frozen)
			select {
			case <-thaw:
			case <-t.Context().Done():
			}
			err = send(t.Context()) // without the lease's check, so that only the broker can refuse it
			late <- errors.Join(err, batches[0].Err)
		})
		return err
	})
	w.enqueue(msg(topic, "k", 0))
	through, proxy := w.Proxied()
	first := w.startOn(through)
	testenv.Receive(t, "the first relay's batch", frozen)

	w.wrap, w.cfg.Lease = nil, testenv.Patience
	second := w.start()
	testenv.Eventually(t, "a standby is ready", second.ready)
	proxy.Down()
	w.enqueue(msg(topic, "k", 1))
	w.expect(topic, 2)
	proxy.Up()
	close(thaw)
	if err := testenv.Receive(t, "the late batch's fate", late); err == nil {
		t.Error("the broker took a batch from the relay that was replaced")
	}
	testenv.Eventually(t, "the first stands by", func() bool { return first.ready() && !first.active.Load() })
	w.enqueue(msg(topic, "k", 2))
	if got := ids(w.expect(topic, 3)); got != "k/0 k/1 k/2" {
		t.Errorf("the topic has %s", got)
	}
}

func TestRelayWithoutBrokersYieldsToAStandby(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	topic := w.topic(1)
	dead, err := netfault.Start(w.brokers[0])
	testenv.Must(t, err)
	defer dead.Close()
	dead.Down()
	w.cfg.Lease, w.kafka.Brokers = 500*time.Millisecond, []string{dead.Addr()}
	first := w.start()
	testenv.Eventually(t, "the first is active", first.active.Load)
	w.cfg.Lease, w.kafka.Brokers = 0, w.brokers
	w.start()
	w.enqueue(msg(topic, "k", 0))
	w.expect(topic, 1)
}

// A relay that was frozen runs on before its timers fire. No successor fences it here, so only its own check can stop it.
func TestKeyOrder_NothingIsWrittenAfterTheLeaseHasRunOut(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	topic := w.topic(1)
	frozen, thaw, late := make(chan struct{}), make(chan struct{}), make(chan int, 1)
	var first atomic.Bool
	w.onSend(func(ctx context.Context, batches []transport.Batch, send func(context.Context) error) error {
		if first.Swap(true) {
			return send(ctx)
		}
		close(frozen)
		select {
		case <-thaw:
		case <-t.Context().Done():
		}
		err := send(context.WithoutCancel(ctx))
		late <- batches[0].Sent
		return err
	})
	w.enqueue(msg(topic, "k", 0))
	r := w.start()
	testenv.Receive(t, "the first batch", frozen)
	r.ExpireLease()
	close(thaw)
	if sent := testenv.Receive(t, "the late batch's result", late); sent > 0 {
		t.Error("a batch was written after the lease had run out")
	}
	if got := ids(w.expect(topic, 1)); got != "k/0" {
		t.Errorf("the topic has %s", got)
	}
	w.untilEmpty()
}

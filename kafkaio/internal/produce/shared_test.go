package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A sharedSite is shared connections to a broker of their own, with the topic "t".
type sharedSite struct {
	transport.Shared
	t        *testing.T
	cluster  *kfake.Cluster
	accepted atomic.Int64
}

type countingListener struct {
	net.Listener
	accepted *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.accepted.Add(1)
	return conn, err
}

func newSharedSite(t *testing.T, cfg Config) *sharedSite {
	s := &sharedSite{t: t}
	s.cluster = fakeBroker(t, kfake.ListenFn(func(network, address string) (net.Listener, error) {
		l, err := new(net.ListenConfig).Listen(t.Context(), network, address)
		return countingListener{l, &s.accepted}, err
	}))
	s.Shared = sharedAt(t, s.cluster.ListenAddrs(), cfg)
	return s
}

func sharedAt(t *testing.T, brokers []string, cfg Config) transport.Shared {
	cfg.Source = "/s"
	shared := (&Publisher{Cluster: &broker.Config{Addrs: brokers, Timeout: testenv.Patience}, Config: cfg}).OpenShared()
	t.Cleanup(shared.Close)
	return shared
}

func (s *sharedSite) begun(outbox string) *site {
	one := &site{s.Open().(*session), s.t, s.cluster, s.cluster.ListenAddrs()[0]}
	_, err := one.BeginEpoch(s.t.Context(), outbox)
	testenv.Must(s.t, err)
	return one
}

// hold keeps the requests that match unanswered until release is called, and counts them.
func (s *sharedSite) hold(key kmsg.Key, match func(kmsg.Request) bool) (held *atomic.Int64, release func()) {
	held, released := new(atomic.Int64), make(chan struct{})
	s.cluster.ControlKey(int16(key), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if s.cluster.KeepControl(); match(req) {
			held.Add(1)
			s.cluster.SleepControl(func() { <-released })
		}
		return nil, nil, false
	})
	release = sync.OnceFunc(func() { close(released) })
	s.t.Cleanup(release)
	return held, release
}

func toPartition(n int32) func(kmsg.Request) bool {
	return func(req kmsg.Request) bool { return req.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Partition == n }
}

func anyRequest(kmsg.Request) bool { return true }

func (s *site) sendTo(ctx context.Context, partition, size int) transport.Batch {
	batches := []transport.Batch{{Topic: "t", Partition: partition, Messages: []*transport.Message{messageOf(size)}}}
	if err := s.Send(ctx, s.leader, batches); err != nil {
		s.t.Errorf("the epoch has ended: %v", err)
	}
	return batches[0]
}

func (s *site) mustSend() {
	s.t.Helper()
	if b := s.sendTo(s.t.Context(), 0, 1); b.Sent != 1 {
		s.t.Fatalf("nothing was sent: %v", b.Err)
	}
}

// publish does what a relay does to publish count messages to partition 0, of which each has its outbox as its key.
func publish(ctx context.Context, s transport.Session, outbox, topic string, count int) error {
	if _, err := s.ClusterID(ctx); err != nil {
		return err
	}
	fenced, err := s.BeginEpoch(ctx, outbox)
	if err != nil || !fenced {
		return fmt.Errorf("fenced is %v: %w", fenced, err)
	}
	for n, backoff := 0, broker.NewBackoff(); n < count; {
		routes, err := s.Routes(ctx, []string{topic})
		if err != nil {
			return err
		}
		batches := []transport.Batch{{Topic: topic, Messages: []*transport.Message{{ID: []byte("id"), Key: []byte(outbox), Payload: fmt.Append(nil, n)}}}}
		if routes[0].Err == nil && routes[0].Leaders[0] != "" {
			if err := s.Send(ctx, routes[0].Leaders[0], batches); err != nil {
				return err
			}
		}
		if n += batches[0].Sent; batches[0].Sent == 0 && !backoff.Sleep(ctx) { // a new topic's leader takes a moment
			return cmp.Or(routes[0].Err, batches[0].Err, ctx.Err())
		}
	}
	return nil
}

func publishSideBySide(t *testing.T, shared transport.Shared, topic string, sessions, each int) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	var wg sync.WaitGroup
	for i := range sessions {
		wg.Go(func() {
			s := shared.Open()
			defer s.Close()
			if err := publish(ctx, s, fmt.Sprint(topic, "-", i), topic, each); err != nil {
				t.Errorf("session %d: %v", i, err)
			}
		})
	}
	wg.Wait()
}

func TestKeyOrder_HundredsOfSharedSessionsStartAtOnce(t *testing.T) {
	t.Parallel()
	const sessions, each = 500, 3
	brokers, topic := testenv.Brokers(t), testenv.Topic(t, 1)
	if publishSideBySide(t, sharedAt(t, brokers, Config{}), topic, sessions, each); t.Failed() {
		return
	}
	next, producers := map[string]int{}, map[int64]bool{}
	for _, r := range testenv.Read(t, brokers, topic, func(read []*kgo.Record) bool { return len(read) >= sessions*each }) {
		if want := fmt.Sprint(next[string(r.Key)]); string(r.Value) != want {
			t.Fatalf("%s has message %s in place of %s", r.Key, r.Value, want)
		}
		next[string(r.Key)]++
		producers[r.ProducerID] = true
	}
	if len(next) != sessions || len(producers) != sessions {
		t.Errorf("%d outboxes have published under %d producer ids", len(next), len(producers))
	}
}

func TestSharedSessionsCreateATopicOnce(t *testing.T) {
	t.Parallel()
	s := newSharedSite(t, Config{CreateTopics: &broker.TopicSpec{Partitions: 1, Replication: 1}})
	creations := s.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Observe: true, Count: -1})
	publishSideBySide(t, s, "new", 50, 1)
	if n := creations.Hits(); n != 1 {
		t.Errorf("the topic was created %d times", n)
	}
}

func TestNoStall_BacklogsTakeOnlyTheirShareOfConnections(t *testing.T) {
	t.Parallel()
	s := newSharedSite(t, Config{})
	quiet, flooding := s.begun("quiet"), make([]*site, 2*broker.MaxSharedConnections)
	for i := range flooding {
		flooding[i] = s.begun(fmt.Sprint(i))
	}
	held, release := s.hold(kmsg.Produce, toPartition(1))
	var wg sync.WaitGroup
	for _, f := range flooding {
		wg.Go(func() {
			if b := f.sendTo(t.Context(), 1, smallWrite); b.Sent != 1 {
				t.Errorf("a backlog's batch gives %v", b.Err)
			}
		})
	}
	testenv.Eventually(t, "the backlogs' requests", func() bool { return held.Load() >= 8 })
	quiet.mustSend()
	s.begun("late").mustSend()
	if n := held.Load(); n != 8 {
		t.Errorf("%d large requests are in flight", n)
	}
	release()
	wg.Wait()
	if n := s.accepted.Load(); n > broker.MaxSharedConnections {
		t.Errorf("%d connections were opened", n)
	}
}

func TestOneSessionsTroubleLeavesTheOthersConnections(t *testing.T) {
	t.Parallel()
	s := newSharedSite(t, Config{})
	steady, troubled := s.begun("steady"), s.begun("troubled")
	// Each request that is given up costs its own connection, so there must be some to spare.
	const spare = 5
	held, release := s.hold(kmsg.Produce, toPartition(1))
	var wg sync.WaitGroup
	for i := range spare {
		one := s.begun(fmt.Sprint(i))
		wg.Go(func() { one.sendTo(t.Context(), 1, 1) })
		testenv.Eventually(t, "a request", func() bool { return held.Load() > int64(i) })
	}
	release()
	wg.Wait()
	opened := s.accepted.Load()

	if b := troubled.sendTo(transport.WithLease(t.Context(), func() bool { return false }), 2, 1); b.Err == nil || troubled.stored(2) > 0 {
		t.Errorf("without a lease it gets %v, and %d are stored", b.Err, troubled.stored(2))
	}
	held, _ = s.hold(kmsg.Produce, toPartition(3))
	ctx, cancel := context.WithCancel(t.Context())
	wg.Go(func() {
		if b := troubled.sendTo(ctx, 3, 1); !errors.Is(b.Err, context.Canceled) {
			t.Errorf("a cancelled request gives %v", b.Err)
		}
	})
	testenv.Eventually(t, "the request", func() bool { return held.Load() > 0 })
	steady.mustSend()
	cancel()
	wg.Wait()
	successor := s.begun("troubled")
	successor.mustSend()
	if _, ended := troubled.try(); !errors.Is(ended, errSuperseded) {
		t.Errorf("after a takeover it gets %v", ended)
	}
	troubled.Close()
	steady.mustSend()
	if n := s.accepted.Load() - opened; n > 0 {
		t.Errorf("%d connections had to be opened again", n)
	}
}

func TestNoStall_SlowCoordinatorHoldsNoConnectionForWrites(t *testing.T) {
	t.Parallel()
	s := newSharedSite(t, Config{})
	steady, idle := s.begun("steady"), make([]*site, broker.MaxSharedConnections)
	for i := range idle {
		idle[i] = s.begun(fmt.Sprint(i))
		idle[i].producer.takenAt = time.Now().Add(-renewAfter - time.Minute)
	}
	finds := s.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Observe: true, Count: -1})
	_, release := s.hold(kmsg.InitProducerID, anyRequest)
	var wg sync.WaitGroup
	for _, one := range idle {
		wg.Go(func() {
			if b := one.sendTo(t.Context(), 0, 1); b.Sent != 1 {
				t.Errorf("after its renewal a session gets %v", b.Err)
			}
		})
	}
	testenv.Eventually(t, "every renewal to begin", func() bool { return finds.Hits() >= len(idle) })
	steady.mustSend()
	_, err := steady.ClusterID(t.Context())
	testenv.Must(t, err)
	release()
	wg.Wait()
}

func TestNoStall_OneSessionAtATimeProbesAStalledPartition(t *testing.T) {
	t.Parallel()
	s := newSharedSite(t, Config{})
	prober, other := s.begun("prober"), s.begun("other")
	s.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, Count: 1})
	timedOut := prober.sendTo(t.Context(), 1, 1).Err
	held, release := s.hold(kmsg.Produce, toPartition(1))
	var wg sync.WaitGroup
	wg.Go(func() { prober.sendTo(t.Context(), 1, 1) })
	testenv.Eventually(t, "the probe", func() bool { return held.Load() > 0 })

	messages := []*transport.Message{messageOf(1)}
	batches := []transport.Batch{{Topic: "t", Partition: 1, Messages: messages}, {Topic: "t", Messages: messages}}
	testenv.Must(t, other.Send(t.Context(), other.leader, batches))
	if timedOut == nil || fmt.Sprint(batches[0].Err) != timedOut.Error() || batches[1].Sent != 1 {
		t.Errorf("the stalled partition gives %v, and the other %v", batches[0].Err, batches[1].Err)
	}
	release()
	wg.Wait()
	if b := other.sendTo(t.Context(), 1, 1); b.Sent != 1 || other.stored(1) != 2 {
		t.Errorf("after the stall it gets %v, and %d are stored", b.Err, other.stored(1))
	}
}

func TestSharedQuotaHoldsBackBacklogsFirst(t *testing.T) {
	t.Parallel()
	s := newSharedSite(t, Config{})
	one, other := s.begun("one"), s.begun("other")
	throttle := func(d time.Duration) {
		s.cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
			res := req.ResponseKind().(*kmsg.ProduceResponse)
			res.ThrottleMillis = broker.Millis(d)
			return res, nil, true
		})
		one.sendTo(t.Context(), 1, 1)
	}
	throttle(200 * time.Millisecond)
	other.mustSend()
	throttle(2 * testenv.Patience)
	for _, size := range []int{1, smallWrite} {
		if _, ok := errors.AsType[*transport.QuotaError](other.sendTo(t.Context(), 0, size).Err); !ok {
			t.Errorf("a message of %d bytes does not wait for the quota", size)
		}
	}
	s.begun("late") // only writes wait
}

func TestFailedBatchGetsFreshRoutes(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(1, "t"))
	testenv.Must(t, err)
	defer cluster.Close()
	s := &site{session: sharedAt(t, cluster.ListenAddrs(), Config{}).Open().(*session), t: t, cluster: cluster}
	route := func() {
		routes, err := s.Routes(t.Context(), []string{"t"})
		testenv.Must(t, err)
		s.leader = routes[0].Leaders[0]
	}
	s.begin()
	route()
	testenv.Must(t, cluster.MoveTopicPartition("t", 0, 1-cluster.LeaderFor("t", 0)))
	if b, _ := s.try(); b.Err == nil {
		t.Fatal("the old leader took the batch")
	}
	route()
	s.mustSend()
}

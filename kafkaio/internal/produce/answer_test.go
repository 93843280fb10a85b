package produce

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A site is a session, and a broker of its own with the topic "t".
type site struct {
	*session
	t       *testing.T
	cluster *kfake.Cluster
	leader  string
}

func fakeBroker(t *testing.T, opts ...kfake.Opt) *kfake.Cluster {
	cluster, err := kfake.NewCluster(append(opts, kfake.NumBrokers(1), kfake.SeedTopics(4, "t"))...)
	testenv.Must(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

func siteAt(t *testing.T, cluster *kfake.Cluster, addr string, cfg Config) *site {
	cfg.Source = "/s"
	pub := &Publisher{Cluster: &broker.Config{Addrs: []string{addr}, ClientID: "test", Timeout: testenv.Patience}, Config: cfg}
	s := &site{pub.Open().(*session), t, cluster, addr}
	t.Cleanup(s.Close)
	return s
}

func newSite(t *testing.T, cfg Config, opts ...kfake.Opt) *site {
	cluster := fakeBroker(t, opts...)
	s := siteAt(t, cluster, cluster.ListenAddrs()[0], cfg)
	s.begin()
	return s
}

func (s *site) begin() (fenced bool) {
	fenced, err := s.BeginEpoch(s.t.Context(), "outbox")
	testenv.Must(s.t, err)
	return fenced
}

func messageOf(size int) *transport.Message {
	return &transport.Message{ID: []byte("id"), Payload: make([]byte, size)}
}

// try sends one small message to partition 0.
func (s *site) try() (b transport.Batch, ended error) {
	batches := []transport.Batch{{Topic: "t", Messages: []*transport.Message{messageOf(1)}}}
	ended = s.Send(s.t.Context(), s.leader, batches)
	return batches[0], ended
}

func (s *site) stored(partition int32) int64 {
	return s.cluster.PartitionInfo("t", partition).HighWatermark
}

func reasonOf(err error) state.Reason {
	if hold, ok := errors.AsType[*transport.HoldError](err); ok {
		return hold.Reason
	}
	return ""
}

func TestEveryProduceError(t *testing.T) {
	t.Parallel()
	holds := map[kafka.Error]state.Reason{
		10: state.HeldTooLarge, 18: state.HeldTooLarge, 87: state.HeldInvalid, 17: state.HeldForbidden, 29: state.HeldForbidden, 31: state.HeldForbidden,
	}
	endsEpoch := []kafka.Error{47, 48, 49, 53, 90, 120}
	for code, c := range broker.Codes {
		if !slices.Contains(c.Requests, protocol.Produce) {
			continue
		}
		s := newSite(t, Config{})
		s.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TypedErrorForCode(int16(code)), Count: 1})
		b, ended := s.try()
		if b.Sent > 0 || b.Err == nil || reasonOf(b.Err) != holds[code] || (ended != nil) != slices.Contains(endsEpoch, code) {
			t.Errorf("%s: %d are sent, with %v, and the epoch ends with %v", code.Title(), b.Sent, b.Err, ended)
		}
		if ended != nil {
			s.begin()
		}
		if b, ended = s.try(); b.Sent != 1 || s.stored(0) != 1 {
			t.Errorf("%s: the next try gives %v and %v, and %d are stored", code.Title(), b.Err, ended, s.stored(0))
		}
	}
}

func TestCorruptMessageIsRetried(t *testing.T) {
	t.Parallel()
	for version, want := range map[int16]state.Reason{8: "", 7: state.HeldInvalid} {
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(int16(kmsg.Produce), version)
		s := newSite(t, Config{}, kfake.MaxVersions(versions))
		s.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.CorruptMessage, Count: -1})
		for try := 1; try <= 10; try++ {
			if b, _ := s.try(); b.Err == nil || try < corruptTries && reasonOf(b.Err) != "" || try >= corruptTries && reasonOf(b.Err) != want {
				t.Errorf("version %d, try %d: the reason is %q, with %v", version, try, reasonOf(b.Err), b.Err)
			}
		}
	}
}

func TestRequestSizeLimit(t *testing.T) {
	t.Parallel()
	const limit = 100_000
	for name, configured := range map[string]int{"configured": limit, "learnt": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, Config{MaxRequestBytes: configured})
			s.sizes.taken = 0 // or the messages would have to be ten times as large
			var hangUps, largest atomic.Int64
			s.cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
				s.cluster.KeepControl()
				size := len(kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, 0))
				if size <= limit {
					largest.Store(max(largest.Load(), int64(size)))
					return nil, nil, false
				}
				hangUps.Add(1)
				return nil, errors.New("too large"), true
			})
			// Each partition has messages on both sides of the limit, a byte apart, among small ones.
			batches, sent, held := make([]transport.Batch, 4), make([]int64, 4), []int{}
			for i := range batches {
				batches[i] = transport.Batch{Topic: "t", Partition: i}
			}
			for n := range 300 {
				b := &batches[n%4]
				b.Messages = append(b.Messages, messageOf(3000), messageOf(limit-n))
			}
			for tries := 0; slices.ContainsFunc(batches, func(b transport.Batch) bool { return len(b.Messages) > 0 }); tries++ {
				if testenv.Must(t, s.Send(t.Context(), s.leader, batches)); tries > 10_000 {
					t.Fatal("the partitions are stuck")
				}
				for i := range batches {
					b := &batches[i]
					if sent[i] += int64(b.Sent); reasonOf(b.Err) == state.HeldTooLarge {
						held, b.Sent = append(held, len(b.Messages[0].Payload)), 1
					}
					b.Messages = b.Messages[b.Sent:]
				}
			}
			if len(held) == 0 || slices.Min(held) != limit-len(held)+1 || largest.Load() != limit {
				t.Errorf("it held the sizes %v, and its largest request had %d bytes", held, largest.Load())
			}
			if configured > 0 && hangUps.Load() > 0 {
				t.Errorf("%d requests were over the limit", hangUps.Load())
			}
			for i, n := range sent {
				if s.stored(int32(i)) != n {
					t.Errorf("partition %d stored %d of %d", i, s.stored(int32(i)), n)
				}
			}
		})
	}
}

func TestOutageIsNotTakenForASizeLimit(t *testing.T) {
	t.Parallel()
	s := newSite(t, Config{})
	s.cluster.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		s.cluster.KeepControl()
		return nil, errors.New("broken"), true
	})
	for range 3 * refuseAfter {
		batches := []transport.Batch{{Topic: "t", Messages: []*transport.Message{messageOf(500_000)}}}
		if testenv.Must(t, s.Send(t.Context(), s.leader, batches)); batches[0].Err == nil || reasonOf(batches[0].Err) != "" {
			t.Fatalf("got %v", batches[0].Err)
		}
	}
}

func TestLinkThatFailsUnderLoadIsNotTakenForASizeLimit(t *testing.T) {
	t.Parallel()
	s := newSite(t, Config{})
	send := func(size int) error {
		batches := []transport.Batch{{Topic: "t", Messages: []*transport.Message{messageOf(size)}}}
		testenv.Must(t, s.Send(t.Context(), s.leader, batches))
		return batches[0].Err
	}
	var broken atomic.Bool
	s.cluster.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		if s.cluster.KeepControl(); broken.Load() {
			return nil, errors.New("broken"), true
		}
		return nil, nil, false
	})
	for _, c := range []struct {
		answered, size int
		want           state.Reason
	}{{1, 900_000, ""}, {1_020_000, 1_010_000, ""}, {1, 1_030_000, state.HeldTooLarge}} {
		broken.Store(false)
		testenv.Must(t, send(c.answered))
		broken.Store(true)
		for try := 1; try <= refuseAfter; try++ {
			if err := send(c.size); err == nil || try == refuseAfter && reasonOf(err) != c.want {
				t.Errorf("%+v: got %v", c, err)
			}
		}
	}
}

func TestFencingComesBackAfterARefusedBatch(t *testing.T) {
	t.Parallel()
	s := newSite(t, Config{})
	s.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TransactionalIDAuthorizationFailed, Count: 1})
	if _, ended := s.try(); ended == nil || s.begin() || s.Fence(t.Context()) == nil {
		t.Fatal("it goes straight back to the id that was refused")
	}
	s.producer.refusedAt = s.producer.refusedAt.Add(-minRest)
	testenv.Must(t, s.Fence(t.Context()))
	if b, ended := s.try(); b.Sent != 1 {
		t.Errorf("got %v and %v", b.Err, ended)
	}
}

func TestBrokerThatDelaysItsAnswersIsWaitedFor(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	pub := &Publisher{Cluster: &broker.Config{Addrs: cluster.ListenAddrs(), Timeout: 400 * time.Millisecond}, Config: Config{Source: "/s"}}
	s := &site{pub.Open().(*session), t, cluster, cluster.ListenAddrs()[0]}
	defer s.Close()
	testenv.Eventually(t, "an epoch", func() bool {
		_, err := s.BeginEpoch(t.Context(), "outbox")
		return err == nil
	})
	cluster.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		cluster.SleepControl(func() { time.Sleep(500 * time.Millisecond) })
		return nil, nil, false
	})
	sent := 0
	testenv.Eventually(t, "two answers", func() bool {
		b, _ := s.try()
		sent += b.Sent
		return sent == 2
	})
	if s.stored(0) != 2 {
		t.Errorf("%d are stored", s.stored(0))
	}
}

func TestFencingComesBack(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	s := siteAt(t, cluster, cluster.ListenAddrs()[0], Config{})
	fail := func(err *kerr.Error) interface{ Remove() } {
		return cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: err, Count: -1})
	}
	fault := fail(kerr.TransactionalIDAuthorizationFailed)
	if s.begin() {
		t.Fatal("it is fenced without its transactional id")
	}
	if err := fmt.Sprint(s.Fence(t.Context())); !strings.Contains(err, "postroom-outbox") || !strings.Contains(err, "grant Write") {
		t.Errorf("a missing permission gives %s", err)
	}
	fault.Remove()
	fault = fail(kerr.CoordinatorLoadInProgress)
	if err := s.Fence(t.Context()); !errors.Is(err, kafka.GroupLoadInProgress) || strings.Contains(err.Error(), "grant") {
		t.Errorf("a coordinator that loads gives %v", err)
	}
	fault.Remove()

	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, Count: 1}) // stored all the same
	_, _ = s.try()
	testenv.Must(t, s.Fence(t.Context()))
	for want := range int64(2) {
		if b, ended := s.try(); b.Offset != want {
			t.Fatalf("the offset is %d, want %d (%v)", b.Offset, want, cmp.Or(ended, b.Err))
		}
	}
	successor := siteAt(t, cluster, s.leader, Config{})
	successor.begin()
	_, _ = successor.try()
	if _, ended := s.try(); !errors.Is(ended, errSuperseded) {
		t.Errorf("after a takeover it gets %v", ended)
	}
}

func TestMissingIdempotentWriteIsNamed(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed, Count: -1})
	if _, err := siteAt(t, cluster, cluster.ListenAddrs()[0], Config{}).BeginEpoch(t.Context(), "outbox"); !strings.Contains(fmt.Sprint(err), "WriteDataIdempotently") {
		t.Errorf("got %v", err)
	}
}

func TestEpochEndsWithItsCluster(t *testing.T) {
	t.Parallel()
	one, two := fakeBroker(t, kfake.ClusterID("one")), fakeBroker(t, kfake.ClusterID("two"))
	name, err := netfault.Start(one.ListenAddrs()[0])
	testenv.Must(t, err)
	defer name.Close()
	s := siteAt(t, two, name.Addr(), Config{})
	s.begin()
	if id, err := s.ClusterID(t.Context()); id != "one" {
		t.Fatalf("the cluster is %q (%v)", id, err)
	}
	name.SetTarget(two.ListenAddrs()[0])
	s.pool.Drop(name.Addr())
	if _, ended := s.try(); !errors.Is(ended, errClusterChanged) || s.stored(0) > 0 {
		t.Errorf("a batch under the other cluster's producer id gives %v, and %d are stored", ended, s.stored(0))
	}
	if _, err := s.BeginEpoch(t.Context(), "outbox"); !errors.Is(err, errClusterChanged) {
		t.Errorf("an epoch begins on a cluster that the relay was not told of: %v", err)
	}
}
